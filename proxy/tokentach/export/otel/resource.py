"""Says which proxy a signal comes from."""

import os
from typing import Final

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from tokentach import __version__
from tokentach.config.load import Config

SCOPE: Final = InstrumentationScope("tokentach", __version__)


class _OnlyResource(Resource):
    """The exporters look the resource up for every item, and the SDK's hash encodes it as JSON each time."""

    def __hash__(self) -> int:
        return 0


def describe_proxy(config: Config) -> Resource:
    workload, namespace = config.settings.workload, config.settings.namespace
    ours = {
        # Not the workload's own name, or our `process_*` metrics would pass for the application's.
        "service.name": f"{workload}-tokentach" if workload else "tokentach",
        "service.version": __version__,
        "service.instance.id": _instance_id(config),
        "tokentach.workload": workload,
        "service.namespace": namespace,
        "k8s.namespace.name": namespace,
        "k8s.pod.name": namespace and config.instance,
    }
    described = Resource.create({name: value for name, value in ours.items() if value} | config.otlp.resource)
    return _OnlyResource(described.attributes, described.schema_url)


def _instance_id(config: Config) -> str | None:
    """Two proxies with one id would write to the same series. Given none, the SDK makes a random one."""
    if config.settings.instance or "KUBERNETES_SERVICE_HOST" in os.environ:
        return config.instance
    return f"{config.instance}:{config.listen.port}" if config.listen.port else None


def target_labels(resource: Resource) -> dict[str, str]:
    """The labels that a scrape by the PodMonitor adds.

    Prometheus does not copy resource attributes to series, so each pushed point carries these itself.
    """
    sources = {"namespace": "k8s.namespace.name", "workload": "tokentach.workload", "pod": "k8s.pod.name"}
    return {label: str(value) for label, name in sources.items() if (value := resource.attributes.get(name))}
