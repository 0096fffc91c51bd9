# Scales a model server with KEDA, on the calls that applications have in flight to it.
# Those include the calls that wait in its queue, so the signal rises before the GPU's utilisation can.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: vllm
spec:
  scaleTargetRef:
    name: vllm # the model server's Deployment, in the same namespace
  # Not 0: a call to a server with no replicas fails at once, so it is never seen in flight.
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A replica takes minutes to load its model, so it is given up slowly.
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: prometheus
      metricType: AverageValue # replicas = the query's value / threshold, rounded up
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Name your route. The sum is averaged, not each pod's share, so that a pod that has gone stops counting.
        query: avg_over_time(sum(tokentach_requests_in_flight{route="vllm"})[1m:5s])
        # The calls at once at which one replica still meets your objective.
        threshold: "16"
        # With no proxy reporting, the load is unknown, and KEDA keeps the replicas that it has.
        ignoreNullValues: "false"
