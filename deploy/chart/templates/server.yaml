apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slackwater.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "slackwater.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "slackwater.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "slackwater.name" . }}
      # A Service named slackwater would set variables that look like the server's own.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "slackwater.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [slackwater, serve]
          {{- $service := printf "http://%s.%s.svc:%v" (include "slackwater.name" .) .Release.Namespace .Values.service.port }}
          {{- $own := dict "SLACKWATER_LISTEN" "0.0.0.0:7420" "SLACKWATER_DATA_DIR" "/data" "SLACKWATER_LOG_FORMAT" "json" "SLACKWATER_LAUNCHERS" "kubernetes,external" "SLACKWATER_EXECUTOR_URL" $service "SLACKWATER_PUBLIC_URL" (.Values.publicUrl | default $service) }}
          {{- with .Values.envSecretName }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          env:
            {{- range $name, $value := merge (dict) .Values.env $own }}
            - { name: {{ quote $name }}, value: {{ quote $value }} }
            {{- end }}
            - name: SLACKWATER_REPLICA_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            - name: SLACKWATER_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.secretName }}, key: database-url }
            - name: SLACKWATER_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote .Values.secretName }}, key: admin-token }
          ports:
            - { name: http, containerPort: 7420 }
          # It answers only once it has migrated the database.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          # Not /readyz: restarting does not bring Postgres back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Serves on until the Service has stopped sending requests here.
            preStop:
              exec: { command: [sleep, "5"] }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "slackwater.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "slackwater.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port }}, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "slackwater.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "slackwater.selector" . | nindent 6 }}
