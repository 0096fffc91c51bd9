# A Helm 4 post-renderer that runs the `tokentach` on your PATH. See docs/kubernetes.md.
apiVersion: v1
type: postrenderer/v1
name: tokentach
version: 1.0.0 # of this file, not of tokentach
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: tokentach
      args: [inject, "-", --allow-empty]
