# The chart installs the webhook that adds sidecars, and what they need to be scraped, alerted on and charted.
# Install it once in a cluster. A second PodMonitor would count every request twice.

# The image of the webhook, the sidecars and the shared proxy. Without a tag, it gets the chart's appVersion.
image: ""

# For the sidecars that the webhook adds, and for the shared proxy. See docs/metrics.md.
otlp:
  # Where spans go, such as http://collector.otel:4318. Port 4317 means gRPC, and $(NODE_IP) is the pod's node.
  endpoint: ""
  # Push metrics there too. Pods that push are not scraped.
  metrics: false
  # Send the request records there too, as logs.
  logs: false

# Adds the sidecar to each new pod that is labelled tokentach/inject: "true". See docs/kubernetes.md.
webhook:
  # true or false. Unset, the webhook is installed whenever `image` is set.
  enabled: null
  # Defaults for every sidecar, by the names of `inject`'s flags. A pod's annotations override them.
  #   cpu: "200m:1"
  #   sidecar-env: ["TOKENTACH_OBJECTIVES_TTFT_SECONDS=2"]
  sidecar: {}
  # With none of these, each replica generates a certificate and adds it to the webhook's configuration.
  certificate:
    # Have cert-manager issue it, from issuerRef or else self-signed. The webhook then gets no API rights.
    certManager: false
    issuerRef: {}
    # Or use a TLS Secret of your own, and give its authority in PEM.
    secretName: ""
    caBundle: ""
  # Where labelled pods get the sidecar. Empty means every namespace.
  namespaceSelector: {}
  # The longest that a pod's creation waits for a webhook that does not answer.
  timeoutSeconds: 3
  # The firewalls of private clusters let the API server reach this port on every node, as it is the kubelet's.
  # On EKS Fargate the kubelet holds it at the pod's own address, so use 10260 there.
  port: 10250
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {cpu: "1", memory: 256Mi}
  imagePullSecrets: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Dashboards and alerts for native histograms, and a PodMonitor that converts to them. Needs Prometheus 3, and
# `sendNativeHistograms: true` on any remote write; see docs/dashboards.md.
nativeHistograms: false

# A Prometheus reads only the PodMonitors and rules whose labels it selects. Unset, the chart copies those labels
# from the cluster's Prometheus. `helm template` and Argo CD cannot look there, so give them the name of your
# kube-prometheus-stack release, if it is not kube-prometheus-stack. "" adds no label.
prometheusRelease: null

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
  # For a service mesh that requires mutual TLS. See docs/kubernetes-networking.md.
  scheme: http
  tlsConfig: {}
  scrapeClass: ""

prometheusRule:
  enabled: true
  labels: {}
  # Where your team reads docs/alerts.md. Each alert adds its own anchor.
  runbookUrl: docs/alerts.md
  # docs/alerts.md explains each.
  thresholds:
    # Unless you set these two, the proxy judges each request for the work asked.
    # firstTokenSeconds: 5
    # outputTokensPerSecond: 10
    errorRatio: 0.05
    stallSeconds: 10
    stallRatio: 0.05
    frozenRatio: 0.05
    unansweredRatio: 0.1
    objectiveTarget: 0.99
    burnRate: 14.4
    rateLimitRemainingRatio: 0.1
    proxyLagSeconds: 0.05
    proxyBlockedRatio: 0.05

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
  # Replaces the top-level `image`.
  image: ""
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  # Ignored when autoscaling is on.
  replicas: 2

  # The configuration file, as in docs/configuration.md. Running pods reload routes, objectives and prices;
  # any other change restarts them. For example:
  #   routes:
  #     vllm: {upstream: "http://vllm.ml.svc:8000"}
  config: {}
  # Replaces otlp.endpoint.
  otlpEndpoint: ""
  # A variable given here replaces the chart's own of that name.
  env: []
  envFrom: []
  # A Secret whose key TOKENTACH_FINGERPRINT_KEY all replicas share, so that an agent's calls link up whichever
  # replica serves them. With "", the chart generates one and keeps it across upgrades. `helm template` and
  # Argo CD cannot read it back and would replace it at each rendering, so name your own there.
  fingerprintSecret: ""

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
