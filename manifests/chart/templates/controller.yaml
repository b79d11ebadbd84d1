{{- if include "daemongate.runsController" . }}
{{- $self := list . "daemongate-controller" }}
{{- /* An upgrade with --reuse-values does not bring the defaults of values.yaml. */}}
{{- $controller := .Values.controller | default dict }}
apiVersion: apps/v1
kind: Deployment
{{ include "daemongate.metadataOf" $self }}
spec:
  replicas: {{ dig "replicas" 2 $controller }}
  strategy:
    rollingUpdate: {{ include "daemongate.rollingUpdate" $self }}
  selector:
    matchLabels:
      app.kubernetes.io/name: daemongate-controller
  template:
    metadata:
      {{- include "daemongate.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "daemongate.podSpec" $self | nindent 6 }}
      containers:
        - name: controller
          {{- include "daemongate.container" $self | nindent 10 }}
          command: [/daemongate-controller]
          args:
            - --config=/etc/daemongate/config.yaml
            - {{ print "--namespace=" .Release.Namespace | quote }}
            - --pod-name=$(POD_NAME)
            - --listen=:{{ include "daemongate.controllerPort" . }}
            {{- if (.Values.repair).enabled }}
            - --repair
            {{- end }}
            {{- if (.Values.clusterAutoscaler).placeholders }}
            - --cluster-autoscaler-placeholders
            {{- end }}
            {{- with .Values.karpenter }}
            {{- if .brake }}
            - --karpenter-brake
            {{- end }}
            {{- if .replaceStuckNodes }}
            - --karpenter-replace-stuck-nodes
            {{- end }}
            {{- if .dryRun }}
            - --karpenter-dry-run
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ include "daemongate.controllerPort" . }}}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- dig "resources" (dict "requests" (dict "cpu" "50m" "memory" "1Gi")) $controller | toYaml | nindent 12 }}
---
{{ include "daemongate.disruptionBudget" $self }}
{{- if (.Values.karpenter).replaceStuckNodes }}
---
# The controller records its replacements here, so that its limits outlive a failover.
apiVersion: v1
kind: ConfigMap
{{ include "daemongate.metadataOf" $self }}
{{- end }}
{{- end }}
