"""What the flags of `inject` ask for."""

from dataclasses import dataclass, field
from typing import Final

TRAFFIC_PORT: Final = 8642
ADMIN_PORT: Final = 9642

# docs/kubernetes.md derives these from measured use. The chart and deploy/sidecar.yaml repeat them.
CPU_REQUEST: Final = "100m"
CPU_LIMIT: Final = "1"
MEMORY_REQUEST: Final = "192Mi"
MEMORY_LIMIT: Final = "512Mi"


@dataclass(frozen=True)
class Options:
    image: str = ""
    providers: tuple[str, ...] = ()
    routes: dict[str, str] = field(default_factory=dict)  # name to upstream
    variables: dict[str, str] = field(default_factory=dict)  # name to ROUTE[/PATH], or to "" for its value
    workloads: tuple[str, ...] = ()
    containers: tuple[str, ...] = ()
    config_map: str | None = None
    secret: str | None = None
    egress_from: tuple[str, str] | None = None  # (`configMap` or `secret`, its name)
    otlp_endpoint: str | None = None
    sidecar_env: dict[str, str] = field(default_factory=dict)
    scrape_annotations: bool = True
    port: int = TRAFFIC_PORT
    admin_port: int = ADMIN_PORT
    cpu_request: str = CPU_REQUEST
    cpu_limit: str = CPU_LIMIT
    memory_request: str = MEMORY_REQUEST
    memory_limit: str = MEMORY_LIMIT

    @property
    def sidecar_url(self) -> str:
        # Not `localhost`, which some runtimes resolve to ::1 alone.
        return f"http://127.0.0.1:{self.port}"
