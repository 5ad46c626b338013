apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "tenon.labels" . | nindent 4 }}
spec:
  selector: {{- include "tenon.labels" . | nindent 4 }}
    app.kubernetes.io/component: coordinator
  ports:
    - {name: grpc, port: 7070}
    - {name: page, port: 7071}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- include "tenon.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: 1
  selector:
    matchLabels: {{- include "tenon.labels" . | nindent 6 }}
      app.kubernetes.io/component: coordinator
  template:
    metadata:
      labels: {{- include "tenon.labels" . | nindent 8 }}
        app.kubernetes.io/component: coordinator
    spec:
      {{- include "tenon.pod" . | nindent 6 }}
      containers:
        - name: coordinator
          {{- include "tenon.container" . | nindent 10 }}
          args:
            - coordinator
            - --data-root=/data
            - --state-dir=/state/tenon
            - --http=0.0.0.0:7071
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- range .Values.s3.prefixes }}
            - {{ print "--s3-prefix=" . | quote }}
            {{- end }}
          # Not /readyz, which waits for a worker: workers come in through the service.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 7071, path: /healthz}
            periodSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 7071, path: /healthz}
            failureThreshold: 6
          resources: {{- toYaml .Values.coordinator.resources | nindent 12 }}
          volumeMounts:
            - {name: storage, mountPath: /data, subPath: data}
            - {name: storage, mountPath: /state, subPath: state}
            - {name: scratch, mountPath: /scratch}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {}}
        - name: tls
          secret: {secretName: {{ .Values.tlsSecret | quote }}}
  volumeClaimTemplates:
    - metadata: {name: storage}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.coordinator.storage }}}
