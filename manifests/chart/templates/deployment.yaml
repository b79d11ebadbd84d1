{{- if not .Values.onlyScheduler }}
{{- $self := list . "daemongate" }}
{{- $port := include "daemongate.port" . }}
apiVersion: apps/v1
kind: Deployment
{{ include "daemongate.metadata" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {{ include "daemongate.rollingUpdate" $self }}
  selector:
    matchLabels:
      {{- include "daemongate.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "daemongate.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "daemongate.podSpec" $self | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "daemongate.container" $self | nindent 10 }}
          args:
            - --config=/etc/daemongate/config.yaml
            # Scrapers show a token, so we need not read the client CA in kube-system.
            - --authentication-skip-lookup
            {{- if ne $port "10259" }}
            - --secure-port={{ $port }}
            {{- end }}
            {{- range .Values.extraFlags }}
            - {{ . | quote }}
            {{- end }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ $port }}}
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
---
{{ include "daemongate.disruptionBudget" $self }}
{{- end }}
