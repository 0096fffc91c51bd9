# Every kind that has pods, each fit for the `restricted` standard.
apiVersion: v1
kind: Pod
metadata:
  name: pod
spec:
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
  - env:
    - name: OPENAI_BASE_URL
      value: http://vllm.ml.svc:8000/v1
    image: registry.example.com/chat:1.0
    name: app
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: deployment}
spec:
  selector: {matchLabels: {app: deployment}}
  template:
    metadata:
      labels: {app: deployment}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - env:
        - name: OPENAI_BASE_URL
          value: http://vllm.ml.svc:8000/v1
        image: registry.example.com/chat:1.0
        name: app
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: statefulset}
spec:
  selector: {matchLabels: {app: statefulset}}
  template:
    metadata:
      labels: {app: statefulset}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - env:
        - name: OPENAI_BASE_URL
          value: http://vllm.ml.svc:8000/v1
        image: registry.example.com/chat:1.0
        name: app
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemonset}
spec:
  selector: {matchLabels: {app: daemonset}}
  template:
    metadata:
      labels: {app: daemonset}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - env:
        - name: OPENAI_BASE_URL
          value: http://vllm.ml.svc:8000/v1
        image: registry.example.com/chat:1.0
        name: app
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: replicaset}
spec:
  selector: {matchLabels: {app: replicaset}}
  template:
    metadata:
      labels: {app: replicaset}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - env:
        - name: OPENAI_BASE_URL
          value: http://vllm.ml.svc:8000/v1
        image: registry.example.com/chat:1.0
        name: app
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: replicationcontroller}
spec:
  selector: {app: rc}
  template:
    metadata:
      labels: {app: rc}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - env:
        - name: OPENAI_BASE_URL
          value: http://vllm.ml.svc:8000/v1
        image: registry.example.com/chat:1.0
        name: app
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  template:
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
      - env:
        - name: OPENAI_BASE_URL
          value: http://vllm.ml.svc:8000/v1
        image: registry.example.com/chat:1.0
        name: app
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      restartPolicy: Never
---
apiVersion: v1
kind: List
items:
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: cronjob}
  spec:
    schedule: '*/5 * * * *'
    jobTemplate:
      spec:
        template:
          spec:
            securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
            containers:
            - env:
              - name: OPENAI_BASE_URL
                value: http://vllm.ml.svc:8000/v1
              image: registry.example.com/chat:1.0
              name: app
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
            restartPolicy: OnFailure
