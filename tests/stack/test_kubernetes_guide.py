"""The steps of the README and of docs/kubernetes.md, as written, on a real API server and Prometheus."""

import asyncio
import json
import math
import re
import shlex
import urllib.error

import aiohttp
import pytest
import yaml

from tests.support.cluster import custom_kind, model_schemas, running_cluster
from tests.support.gated import chat_request, gated_provider
from tests.support.local_pod import LocalPod
from tests.support.otlp import running_collector
from tests.support.pods import CHART, IMAGE, MANIFESTS, ROOT, InjectedPod, pod
from tests.support.process import fetch, free_port, running_proxy, wait_for
from tests.support.prometheus import running_prometheus

GUIDE = (ROOT / "docs/kubernetes.md").read_text(encoding="utf-8")
README = (ROOT / "README.md").read_text(encoding="utf-8")
SCALED_OBJECT = ROOT / "deploy/keda.yaml"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        keda = model_schemas("cloudcoil-models-keda==2.16.1.0", "keda.v1alpha1", "ScaledObject")
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        cluster.define(
            custom_kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects", keda["ScaledObject"]),
            custom_kind("monitoring.coreos.com/v1", "Prometheus", "prometheuses", anything),
        )
        yield cluster


def step(page, start):
    """The arguments of the page's command that starts like this. No kubelet runs, so it cannot wait."""
    assert re.search(r"^ *IMAGE=\S+", page, re.MULTILINE)
    line = re.search(rf"^ *({start} .*)", page, re.MULTILINE)[1].replace("$IMAGE", IMAGE)
    words = shlex.split(line.replace("deploy/", f"{ROOT}/deploy/"), comments=True)
    return [word for word in words[1:] if word != "--wait"]


def labels_of(cluster, kind):
    found = json.loads(cluster.kubectl("get", kind, "--all-namespaces", "-o=json"))["items"]
    return [each["metadata"]["labels"] for each in found]


def check_that_records_arrive(webhook_arguments, folder):
    """Runs a sidecar with the webhook's OTLP flags, with a real receiver in the place of the Collector."""
    endpoint, switch = (each for each in webhook_arguments if each.startswith("--otlp"))
    assert endpoint == "--otlp-endpoint=http://collector.monitoring:4318"
    with running_collector(folder, "logs") as collector:
        flags = f"--route=closed=http://127.0.0.1:{free_port()}", f"--otlp-endpoint={collector.http_endpoint}"
        ports = f"--port={(port := free_port())}", f"--admin-port={free_port()}"
        with LocalPod(InjectedPod([pod()], *flags, *ports, switch).spec, folder).running() as running:
            with pytest.raises(urllib.error.HTTPError, match="502") as failure:
                fetch(f"http://127.0.0.1:{port}/closed/v1/models")
            failure.value.close()
            [record] = running.records(1)
            wait_for(lambda: record["time"] in collector.output(), what="the record")


def test_the_shortest_path_suits_whatever_prometheus_the_cluster_has(cluster, tmp_path):
    assert step(README, "helm install") == step(GUIDE, "helm install")
    assert "WARNING: no Prometheus" in cluster.helm(*step(GUIDE, "helm install"))
    cluster.helm("uninstall", "tokentach", "-n", "monitoring")

    spec = {
        "podMonitorSelector": {"matchLabels": {"release": "kps"}},
        "podMonitorNamespaceSelector": {},
        "ruleSelector": {"matchLabels": {"role": "alert-rules"}},
        "ruleNamespaceSelector": {},
    }
    # The first looks only into its own namespace, so its labels would be of no use.
    for name, each in {
        "a-team": {"podMonitorSelector": {"matchLabels": {"release": "a"}}},
        "kps": spec,
    }.items():
        head = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "metadata": {"name": name}}
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(head | {"spec": each}))
    notes = cluster.helm(*step(GUIDE, "helm install"))
    assert "/kps." in notes
    assert "WARNING" not in notes
    assert [each["release"] for each in labels_of(cluster, "podmonitors")] == ["kps", "kps"]
    assert [each["role"] for each in labels_of(cluster, "prometheusrules")] == ["alert-rules"]

    cluster.kubectl("apply", "-f", MANIFESTS / "app.yaml")
    cluster.kubectl(*step(GUIDE, "kubectl patch"))
    selector = cluster.kubectl(
        "get", "mutatingwebhookconfigurations", "-o=jsonpath={..objectSelector.matchLabels}"
    )
    labels = cluster.kubectl("get", "deployment/chat", "-o=jsonpath={.spec.template.metadata.labels}")
    assert json.loads(selector).items() <= json.loads(labels).items()

    cluster.helm(*step(GUIDE, "helm upgrade"))
    webhook = cluster.kubectl(
        "get", "deployment/tokentach-webhook", "-n", "monitoring", "-o=jsonpath={..args}"
    )
    check_that_records_arrive(json.loads(webhook), tmp_path)

    upgrade = "upgrade", "tokentach", CHART, "-n", "monitoring", "--reset-then-reuse-values"
    shared = yaml.safe_load(re.search(r"```yaml\n(proxy:.*?)```", GUIDE, re.DOTALL)[1])
    notes = cluster.helm(*upgrade, "--set=prometheusRelease=mine", values=shared)
    assert "http://tokentach.monitoring.svc:8642" in notes
    assert "kubectl get prometheus" in notes
    assert [each["release"] for each in labels_of(cluster, "podmonitors")] == ["mine", "mine"]


def test_a_prometheus_that_selects_by_expressions_is_suited_too(cluster):
    cluster.kubectl("delete", "prometheuses", "--all")
    terms = [
        {"key": "team", "operator": "In", "values": ["ml", "web"]},
        {"key": "monitored", "operator": "Exists"},
        {"key": "stage", "operator": "NotIn", "values": ["test"]},
    ]
    spec = {
        "podMonitorSelector": {"matchExpressions": terms},
        "podMonitorNamespaceSelector": {"matchLabels": {"scrape": "yes"}},
    }
    head = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "metadata": {"name": "picky"}}
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(head | {"spec": spec}))
    notes = cluster.helm("install", "picky", CHART, "-n", "picky", "--create-namespace")
    assert 'namespace picky fits its selector too: {"matchLabels":{"scrape":"yes"}}' in notes
    assert cluster.kubectl("get", "podmonitors", "-n=picky", "-l=team=ml,monitored,!stage", "-o=name")


def test_the_scaled_object_fits_kedas_schema(cluster):
    cluster.kubectl("create", "--dry-run=server", "-f", SCALED_OBJECT)
    misspelled = SCALED_OBJECT.read_text().replace("maxReplicaCount", "maxReplicas")
    assert "unknown field" in cluster.attempt("kubectl", "create", "-f", "-", stdin=misspelled).stderr


async def test_the_scaling_query_counts_the_calls_in_flight_to_its_route(tmp_path):
    [trigger] = (each["metadata"] for each in yaml.safe_load(SCALED_OBJECT.read_text())["spec"]["triggers"])
    async with gated_provider() as provider, aiohttp.ClientSession() as client:
        routes = "--route", f"vllm={provider.url}", "--route", f"other={provider.url}"
        with running_proxy(tmp_path / "a", *routes) as a, running_proxy(tmp_path / "b", *routes) as b:
            urls = [f"{a.url}/vllm"] * 12 + [f"{b.url}/vllm"] * 8 + [f"{b.url}/other"] * 5
            calls = (client.post(f"{url}/v1/chat/completions", json=chat_request("a")) for url in urls)
            replies = await asyncio.gather(*calls)
            targets = [each.admin_url.removeprefix("http://") for each in (a, b)]
            job = {
                "job_name": "tokentach",
                "scrape_interval": "500ms",
                "static_configs": [{"targets": targets}],
            }
            with running_prometheus(tmp_path / "prometheus", {"scrape_configs": [job]}) as prometheus:
                wait_for(lambda: prometheus.query("sum(up) == 2"), 60, "both scrapes")
                # A minute on, the whole window holds the last scraped values.
                [(_, now)] = prometheus.query("time()")
                [(_, load)] = prometheus.query(trigger["query"], at=now + 61)
            for reply in replies:
                reply.close()
    assert (load, math.ceil(load / int(trigger["threshold"]))) == (20, 2)
