# The chat service.
apiVersion: v1
kind: Service
metadata: {name: chat}
spec:
    ports: [{port: 80,   targetPort: web}]   # odd spacing on purpose
    selector: {app: chat}
---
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
        app: chat # the Service selects on this
    spec:
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Runs before the application.
        - name: migrate
          image: registry.example.com/chat:1.0
          securityContext: &restricted
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      containers:
        - name: app
          image: registry.example.com/chat:1.0
          securityContext: *restricted
          ports:
            - {name: web, containerPort: 8080}
          env:
            - name: OPENAI_BASE_URL
              value: "http://vllm.ml.svc:8000/v1" # our own server
            - name: GREETING
              value: |
                Grüße, 世界 🙂
                # not a comment

      # Nothing follows.
