"""Says which proxy a signal comes from."""

from collections.abc import Mapping

from tokentach import __version__


def resource_attributes(
    instance: str, workload: str | None, namespace: str | None, overrides: Mapping[str, str]
) -> dict[str, str]:
    """The service is not named as the workload itself, or our `process_*` metrics would pass for its own."""
    attributes = {
        "service.name": f"{workload}-tokentach" if workload else "tokentach",
        "service.version": __version__,
        "service.instance.id": instance,
        "telemetry.sdk.name": "tokentach",
        "telemetry.sdk.language": "python",
        "telemetry.sdk.version": __version__,
    }
    if workload:
        attributes["tokentach.workload"] = workload
    if namespace:
        attributes |= {
            "service.namespace": namespace,
            "k8s.namespace.name": namespace,
            "k8s.pod.name": instance,
        }
    return attributes | dict(overrides)


def target_labels(resource: Mapping[str, str]) -> dict[str, str]:
    """The labels that a scrape by the PodMonitor adds.

    Prometheus does not copy resource attributes to series, so each pushed point carries these itself.
    """
    sources = {"namespace": "k8s.namespace.name", "workload": "tokentach.workload", "pod": "k8s.pod.name"}
    return {label: resource[attribute] for label, attribute in sources.items() if resource.get(attribute)}
