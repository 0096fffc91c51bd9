"""What flags and annotations ask for."""

from dataclasses import dataclass, field
from typing import Final

TRAFFIC_PORT: Final = 8642


@dataclass(frozen=True)
class Options:
    image: str = ""
    providers: tuple[str, ...] = ()
    routes: dict[str, str] = field(default_factory=dict)  # name to upstream
    variables: dict[str, str] = field(default_factory=dict)  # name to ROUTE[/PATH], or to "" for its value
    workloads: tuple[str, ...] = ()
    containers: tuple[str, ...] = ()
    config_map: str | None = None
    sidecar_secret: str | None = None
    tls_secret: str | None = None
    egress_from: tuple[str, str] | None = None  # (`configMap` or `secret`, its name)
    otlp_endpoint: str | None = None
    otlp_metrics: bool = False
    otlp_logs: bool = False
    sidecar_env: dict[str, str] = field(default_factory=dict)
    scrape_annotations: bool = True
    port: int = TRAFFIC_PORT
    admin_port: int = 9642
    # Requests and limits, from measured use: see docs/evidence.md. A test holds deploy/sidecar.yaml to them.
    cpu: tuple[str, str] = ("70m", "1")
    memory: tuple[str, str] = ("144Mi", "512Mi")  # with the SDK, which loads when an endpoint is set
    # Whether a known variable that comes from a Secret or a ConfigMap is routed without being named.
    follows_references: bool = False
    # Named variables that no container is seen to have, and that an `envFrom` source is trusted to give.
    unseen_variables: frozenset[str] = frozenset()

    @property
    def sidecar_url(self) -> str:
        # Not `localhost`, which some runtimes resolve to ::1 alone.
        return f"{'https' if self.tls_secret else 'http'}://127.0.0.1:{self.port}"
