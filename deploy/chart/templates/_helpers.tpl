{{- define "tenon.labels" -}}
app.kubernetes.io/name: tenon
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "tenon.pod" -}}
# Service links would set variables that start with TENON_.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "tenon.container" -}}
image: {{ .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- with .Values.s3.secret }}
envFrom:
  - secretRef: {name: {{ . | quote }}}
{{- end }}
env:
  - {name: TENON_LISTEN, value: "0.0.0.0:7070"}
  - {name: TENON_LOG_FORMAT, value: json}
  - {name: TMPDIR, value: /scratch}
  - name: TENON_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ .Values.tokenSecret | quote }}, key: token}
{{- end }}
