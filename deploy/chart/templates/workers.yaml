apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "tenon.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.workers.replicas }}
  selector:
    matchLabels: {{- include "tenon.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: {{- include "tenon.labels" . | nindent 8 }}
        app.kubernetes.io/component: worker
    spec:
      {{- include "tenon.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.workers.drainSeconds }}
      containers:
        - name: worker
          {{- include "tenon.container" . | nindent 10 }}
          args:
            - worker
            - --coordinator=https://{{ .Release.Name }}:7070
            - --tls-ca=/tls/ca.crt
            - --health-listen=0.0.0.0:7072
            {{- if .Values.workers.allowReducers }}
            - --allow-reducers
            {{- end }}
          readinessProbe:
            grpc: {port: 7072}
          # A worker without its coordinator is not ready, but must keep its shuffle files.
          livenessProbe:
            tcpSocket: {port: 7072}
          resources: {{- toYaml .Values.workers.resources | nindent 12 }}
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: {{ .Values.workers.scratch }}}
        - name: tls
          secret:
            secretName: {{ .Values.tlsSecret | quote }}
            items: [{key: ca.crt, path: ca.crt}]
