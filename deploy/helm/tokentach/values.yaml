# With these defaults the chart runs nothing: it installs what sidecars need to be scraped, alerted on and
# charted. Install that part once in a cluster. A second PodMonitor would count every request twice.

# The name of your kube-prometheus-stack release. Its Prometheus reads only objects labelled
# `release: <this name>`. "" leaves the label out.
prometheusRelease: kube-prometheus-stack

podMonitor:
  enabled: true
  labels: {}
  interval: 15s
  # Where to look for sidecars. Empty means every namespace.
  namespaces: []
  # Pod labels to copy to every series, such as app.kubernetes.io/name.
  podTargetLabels: []
  relabelings: []
  metricRelabelings: []

prometheusRule:
  enabled: true
  labels: {}

dashboards:
  enabled: true
  # What Grafana's dashboard loader looks for.
  labels:
    grafana_dashboard: "1"
  # For example, grafana_folder: LLM
  annotations: {}
  # Grafana's namespace, if its loader watches only that one.
  namespace: ""

# The proxy as a Deployment that many applications share, for pods that cannot take a sidecar.
proxy:
  enabled: false
  # Required when enabled, with its tag or digest. No image is published: build the Dockerfile and push it.
  image: ""
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  # Ignored when autoscaling is on.
  replicas: 2

  # The configuration file, as in docs/configuration.md. For example:
  #   routes:
  #     vllm: {upstream: "http://vllm.ml.svc:8000"}
  config: {}
  # Where spans go, such as http://collector.otel:4318. Port 4317 means gRPC.
  otlpEndpoint: ""
  # A variable given here replaces the chart's own of that name.
  env: []
  envFrom: []

  # The pod's grace period is the sum of these, plus 5 seconds.
  shutdown:
    # New requests still arrive until every node has dropped the pod from the Service.
    acceptSeconds: 5
    # A stream that is still running after this is cut.
    drainSeconds: 600
    flushSeconds: 3

  # One process uses one core at most, so the CPU limit never throttles it. Add replicas, not cores.
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {cpu: "1", memory: 768Mi}

  service:
    port: 8642
    annotations: {}

  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Of the CPU request.
    targetCPUUtilizationPercentage: 80

  podDisruptionBudget:
    enabled: true
    maxUnavailable: 1

  # The proxy asks nobody who they are, so whoever reaches it reaches its routes.
  networkPolicy:
    enabled: true
    # Who may send traffic: by default, the pods of the release's namespace.
    trafficFrom:
      - podSelector: {}
    # Who may read the metrics: by default, any pod.
    metricsFrom:
      - namespaceSelector: {}
    # Egress rules. With none, egress is not restricted. Remember DNS.
    egress: []

  serviceAccountName: ""
  podLabels: {}
  podAnnotations: {}
  podSecurityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # With none, replicas prefer different nodes.
  topologySpreadConstraints: []
  volumes: []
  volumeMounts: []
