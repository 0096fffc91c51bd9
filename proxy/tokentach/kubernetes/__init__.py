"""Adds the sidecar to Kubernetes manifests, and takes it out again. Nothing here talks to a cluster."""
