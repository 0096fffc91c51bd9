# The sidecar written by hand, for those who use neither the webhook nor `tokentach inject`.
# Copy the parts marked "tokentach" into your own workload. It needs Kubernetes 1.29 or later.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  selector:
    matchLabels:
      app: chat
  template:
    metadata:
      labels:
        app: chat
        # tokentach: the chart's PodMonitor finds pods by the first label. The dashboards show the second.
        tokentach/proxy: sidecar
        tokentach/workload: chat
      annotations:
        # tokentach: for a Prometheus that reads annotations. Leave them out if the application has its
        # own, or if the same Prometheus also uses the PodMonitor: it would count everything twice.
        prometheus.io/scrape: "true"
        prometheus.io/port: "9642"
        prometheus.io/path: /metrics
    spec:
      # tokentach: the application's 30 seconds, and 30 for the sidecar, which is stopped after it.
      terminationGracePeriodSeconds: 60
      initContainers:
        # tokentach: first in the list, so that other init containers can use it too.
        - name: tokentach
          image: registry.example.com/tokentach:0.3.0 # name your image here
          args: [serve]
          restartPolicy: Always # makes it a sidecar: it runs as long as the pod, and lets a Job finish
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # For records, spans and pushed metrics.
            - name: TOKENTACH_WORKLOAD
              value: chat
            - name: TOKENTACH_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: TOKENTACH_INSTANCE
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Traffic stays inside the pod.
            - name: TOKENTACH_LISTEN
              value: 127.0.0.1:8642
            # Metrics and probes. The brackets are for IPv6, and do no harm to IPv4.
            - name: TOKENTACH_ADMIN_LISTEN
              value: "[$(POD_IP)]:9642"
            # Where the application's base URL led before. `openai`, `anthropic` and others are built in.
            - name: TOKENTACH_ROUTES
              value: '{"vllm": {"upstream": "http://vllm.ml.svc:8000"}}'
            # When it stops, it waits this long for Prometheus to scrape its last requests.
            - name: TOKENTACH_METRICS_FINAL_SCRAPE_SECONDS
              value: "28"
            # For spans, add OTEL_EXPORTER_OTLP_ENDPOINT. Behind an egress proxy, repeat HTTPS_PROXY,
            # HTTP_PROXY, ALL_PROXY and NO_PROXY here, and add 127.0.0.1 to the application's NO_PROXY.
          ports:
            - name: tokentach
              containerPort: 9642
          # The application starts when this passes. It is a command because Istio would send an HTTP probe
          # through its own proxy, which may start later.
          startupProbe:
            exec:
              command:
                - python3
                - -I
                - -S
                - -c
                - >-
                  import os, socket; s = socket.create_connection((os.getenv('POD_IP'), 9642));
                  s.sendall(b'GET /readyz HTTP/1.0\r\n\r\n'); assert b' 200 ' in s.recv(999)
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          # Slow to fail, because a restart cuts every stream.
          livenessProbe:
            exec:
              command:
                - python3
                - -I
                - -S
                - -c
                - >-
                  import os, socket; s = socket.create_connection((os.getenv('POD_IP'), 9642));
                  s.sendall(b'GET /healthz HTTP/1.0\r\n\r\n'); assert b' 200 ' in s.recv(999)
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 3
          # See "Sizing" in docs/kubernetes.md. A lower CPU limit would delay tokens and distort timings.
          resources:
            requests: {cpu: 70m, memory: 144Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault} # leave out under OpenShift's `anyuid`
      containers:
        - name: app
          image: registry.example.com/chat:1.0
          env:
            # tokentach: the sidecar, the route's name, then the path that the URL had before.
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:8642/vllm/v1
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
