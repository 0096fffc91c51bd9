"""A real API server accepts what the chart writes, where `restricted` is enforced."""

import base64
import json
import re
import shutil

import pytest
import yaml

from tests.support.admission import admit, as_pod, by_kind, objects_in
from tests.support.cluster import NAMESPACE, running_cluster
from tests.support.pods import CHART, IMAGE, MANIFESTS, ROOT, environment, injected, pod_of
from tests.support.process import wait_for
from tests.support.prometheus import running_prometheus
from tokentach import __version__
from tokentach.config.load import load_config

APP = (MANIFESTS / "app.yaml").read_text(encoding="utf-8")
DOCS = (ROOT / "docs/kubernetes.md").read_text(encoding="utf-8")
PUSH_FLAGS = "--otlp-endpoint=http://otel:4318", "--otlp-metrics"
PUSH_VALUES = {"otlp": {"endpoint": "http://otel:4318", "metrics": True}}

MONITORING = ["ConfigMap"] * 4 + ["PodMonitor", "PrometheusRule"]
WEBHOOK = [
    *("ClusterRole", "ClusterRoleBinding", "Deployment", "MutatingWebhookConfiguration"),
    *("PodDisruptionBudget", "PodMonitor", "Service", "ServiceAccount"),
]
SHARED = {"enabled": True, "image": IMAGE}
FINGERPRINT = {"tokentach-fingerprint": {"TOKENTACH_FINGERPRINT_KEY": "k" * 48}}
NO_MONITORING = {part: {"enabled": False} for part in ("podMonitor", "prometheusRule", "dashboards")}
EVERYTHING = yaml.safe_load((MANIFESTS / "values.yaml").read_text())
VARIANTS = {
    "default": ({}, MONITORING),
    "webhook": ({"image": IMAGE}, [*MONITORING, *WEBHOOK]),
    "shared": (
        {"proxy": SHARED},
        [*MONITORING, "ConfigMap", "Deployment", "NetworkPolicy", "PodDisruptionBudget", "Secret", "Service"],
    ),
    "bare": (
        NO_MONITORING
        | {"proxy": SHARED | {part: {"enabled": False} for part in ("networkPolicy", "podDisruptionBudget")}},
        ["ConfigMap", "Deployment", "Secret", "Service"],
    ),
    "everything": (
        EVERYTHING,
        [
            *MONITORING,
            *WEBHOOK,
            *("ConfigMap", "Deployment", "HorizontalPodAutoscaler", "NetworkPolicy"),
            *("PodDisruptionBudget", "Secret", "Service"),
        ],
    ),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def render(cluster, values, *arguments):
    return cluster.helm("template", "tokentach", CHART, *arguments, values=values)


def test_a_variable_in_the_values_replaces_the_charts_own(cluster):
    env = [
        {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "pod=$(POD_NAME)"},
        {"name": "NODE_IP", "value": "10.0.0.1"},
    ]
    values = NO_MONITORING | {"proxy": SHARED | {"otlpEndpoint": "http://$(NODE_IP):4317", "env": env}}
    text = render(cluster, values)
    # Helm 4 applies on the server, which refuses a name that occurs twice.
    cluster.kubectl("apply", "--server-side", "--dry-run=server", "-f", "-", stdin=text)
    found = environment(pod_of(by_kind(text)["Deployment"])["spec"]["containers"][0], FINGERPRINT)
    assert found["OTEL_RESOURCE_ATTRIBUTES"] == "pod=chat-1"
    assert found["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://10.0.0.1:4317"


@pytest.mark.parametrize(("values", "kinds"), VARIANTS.values(), ids=VARIANTS)
def test_every_chart_variant_passes_lint_and_is_accepted(cluster, values, kinds):
    cluster.helm("lint", "--strict", CHART, values=values)
    text = render(cluster, values)
    assert sorted(each["kind"] for each in objects_in(text)) == sorted(kinds)
    admit(cluster, text)


def test_the_packaged_chart_installs_the_one_source_of_dashboards_and_rules(cluster, tmp_path):
    cluster.helm("package", CHART, "--destination", tmp_path)
    notes = cluster.helm("install", "llm", next(tmp_path.glob("*.tgz")), values={"proxy": SHARED})
    assert f"http://llm-tokentach.{NAMESPACE}.svc:8642/openai/v1" in notes
    maps = objects_in(cluster.kubectl("get", "configmaps", "--selector=grafana_dashboard=1", "-o=json"))
    assert {name: json.loads(text) for each in maps for name, text in each["data"].items()} == {
        f"tokentach-{path.name}": json.loads(path.read_text()) for path in ROOT.glob("dashboards/*.json")
    }
    selector = "--selector=release=kube-prometheus-stack"
    found = by_kind(cluster.kubectl("get", "prometheusrules,podmonitors", selector, "-o=json"))
    assert found.keys() == {"PodMonitor", "PrometheusRule"}
    rules = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())
    group = rules["groups"][0]  # this release has no webhook to be down
    group["rules"] = [each for each in group["rules"] if each["alert"] != "TokentachWebhookDown"]
    assert found["PrometheusRule"]["spec"] == rules
    cluster.helm("uninstall", "llm")


def test_the_shared_proxy_reads_the_configuration_that_the_chart_writes(cluster, tmp_path):
    found = by_kind(render(cluster, EVERYTHING | NO_MONITORING | {"webhook": {"enabled": False}}))
    (tmp_path / "config.yaml").write_text(found["ConfigMap"]["data"]["config.yaml"])
    spec = pod_of(found["Deployment"])["spec"]
    config = load_config(
        tmp_path / "config.yaml", environment(spec["containers"][0], {"otlp": {}} | FINGERPRINT)
    )
    assert str(config.routes["vllm"].upstream) == "http://vllm.ml.svc:8000"
    assert config.settings.limits.inspect_total_bytes == 128 * 1024 * 1024
    assert (config.settings.limits.drain_seconds, spec["terminationGracePeriodSeconds"]) == (900, 913)
    assert (config.listen.port, config.admin_listen.port, bool(config.otlp.traces)) == (8642, 9642, True)
    assert "replicas" not in found["Deployment"]["spec"]
    assert found["PodDisruptionBudget"]["spec"]["selector"] == found["Deployment"]["spec"]["selector"]
    assert (
        found["Service"]["spec"]["selector"].items()
        <= pod_of(found["Deployment"])["metadata"]["labels"].items()
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"proxy": {"enabled": True}}, "proxy.image is required"),
        ({"webhook": {"enabled": True}}, "image is required"),
        ({"image": IMAGE, "webhook": {"sidecar": {"provider": "openai"}}}, "'provider' not allowed"),
        ({"image": IMAGE, "webhook": {"certificate": {"secretName": "tls"}}}, "caBundle is required"),
        ({"image": IMAGE, "otlp": {"metrics": True}}, "need otlp.endpoint"),
        ({"proxy": SHARED | {"replica": 3}}, "'replica' not allowed"),
        ({"proxy": SHARED | {"config": {"limits": {"drain_seconds": 900}}}}, "drain_seconds"),
        ({"proxy": SHARED | {"networkPolicy": {"trafficFrom": []}}}, "trafficFrom"),
        ({"proxy": SHARED | {"autoscaling": {"enabled": True, "minReplicas": 11}}}, "above maxReplicas"),
    ],
)
def test_mistaken_values_are_refused(cluster, values, expected):
    result = cluster.attempt("helm", "template", CHART, "--values", "-", stdin=json.dumps(values))
    assert (result.returncode, result.stdout) == (1, "")
    assert expected in result.stderr


def test_prometheus_discovers_each_admin_port_once_unless_the_pod_pushes(cluster, tmp_path):
    found = by_kind(render(cluster, {"proxy": SHARED}))
    pods = {
        "127.0.0.2": as_pod(by_kind(injected(APP))["Deployment"], "sidecar"),
        "127.0.0.3": as_pod(found["Deployment"], "shared"),
        "127.0.0.5": as_pod(by_kind(injected(APP, *PUSH_FLAGS))["Deployment"], "pushing-sidecar"),
        "127.0.0.6": as_pod(
            by_kind(render(cluster, {"proxy": SHARED} | PUSH_VALUES))["Deployment"], "pushing"
        ),
        "127.0.0.4": as_pod(by_kind(APP)["Deployment"], "uninjected"),
    }
    for address, each in pods.items():
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(each))
        status = json.dumps({"status": {"podIP": address, "podIPs": [{"ip": address}]}})
        cluster.kubectl("patch", "pod", each["metadata"]["name"], "--subresource=status", "-p", status)

    # The relabelling that the operator makes of the PodMonitor's selector and port.
    [expression] = found["PodMonitor"]["spec"]["selector"]["matchExpressions"]
    [endpoint] = found["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert expression["operator"] == "Exists"
    wanted = {
        f"__meta_kubernetes_pod_labelpresent_{expression['key'].replace('/', '_')}": "true",
        "__meta_kubernetes_pod_container_port_name": endpoint["port"],
    }
    by_monitor = [
        *({"action": "keep", "source_labels": [label], "regex": value} for label, value in wanted.items()),
        *({key.replace("Label", "_label"): rule[key] for key in rule} for rule in endpoint["relabelings"]),
    ]
    [documented] = yaml.safe_load(re.search(r"```yaml\n(- job_name.*?)```", DOCS, re.DOTALL)[1])
    # The pods exist only on paper, so the address that is found is noted and nothing is scraped there.
    unscraped = [
        {"source_labels": ["__address__"], "target_label": "instance"},
        {"target_label": "__address__", "replacement": "127.0.0.1:0"},
    ]
    discovery = [{"role": "pod", "kubeconfig_file": str(cluster.kubeconfig)}]
    jobs = [
        {"job_name": name, "kubernetes_sd_configs": discovery, "relabel_configs": [*rules, *unscraped]}
        for name, rules in {"monitor": by_monitor, "documented": documented["relabel_configs"]}.items()
    ]
    with running_prometheus(tmp_path, {"scrape_configs": jobs}) as prometheus:
        wait_for(lambda: len(prometheus.api("targets")["activeTargets"]) >= 4, 60, "targets")
        targets = prometheus.api("targets")["activeTargets"]
    assert sorted((t["scrapePool"], t["labels"]["instance"], t["labels"]["workload"]) for t in targets) == [
        (job, *target)
        for job in ("documented", "monitor")
        for target in (("127.0.0.2:9642", "chat"), ("127.0.0.3:9642", "tokentach"))
    ]


def test_a_release_may_start_with_a_digit(cluster):
    values = {"proxy": {"enabled": True, "image": "registry.example/tokentach:1"}}
    text = cluster.helm("template", "2nd", CHART, values=values)
    assert by_kind(text)["Service"]["metadata"]["name"] == "tokentach-2nd"
    admit(cluster, text)


def test_values_that_lack_todays_defaults_are_refused_with_the_remedy(cluster, tmp_path):
    """`--reuse-values` renders today's templates with the installed chart's defaults."""
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: tokentach\nversion: 0.1.0\n")
    shutil.copy(MANIFESTS / "values-of-0.1.0.yaml", tmp_path / "values.yaml")
    cluster.helm("install", "tokentach", tmp_path, values={"proxy": SHARED})
    upgrade = "upgrade", "tokentach", CHART, f"--set=image={IMAGE}"
    assert "--reset-then-reuse-values" in cluster.attempt("helm", *upgrade, "--reuse-values").stderr
    cluster.helm(*upgrade, "--reset-then-reuse-values")
    upgraded = objects_in(cluster.helm("get", "manifest", "tokentach"))
    assert sum(each["kind"] == "Deployment" for each in upgraded) == 2
    cluster.helm("uninstall", "tokentach")


def test_the_chart_has_no_links_and_says_so_if_its_dashboards_are_missing(cluster, tmp_path):
    assert [path for path in CHART.rglob("*") if path.is_symlink()] == []
    shutil.copytree(CHART, tmp_path / "chart", ignore=shutil.ignore_patterns("dashboards"))
    assert "lacks files/dashboards/*.json" in cluster.attempt("helm", "template", tmp_path / "chart").stderr


def test_the_shared_proxys_replicas_have_one_key_that_survives_upgrades(cluster):
    def key_after(*command, **proxy):
        cluster.helm(*command, "tokentach", CHART, values=NO_MONITORING | {"proxy": SHARED | proxy})
        [app] = pod_of(json.loads(cluster.kubectl("get", "deployment/tokentach", "-o=json")))["spec"][
            "containers"
        ]
        secrets = {
            each["metadata"]["name"]: {k: base64.b64decode(v).decode() for k, v in each["data"].items()}
            for each in objects_in(cluster.kubectl("get", "secrets", "-o=json"))
        }
        return environment(app, secrets)["TOKENTACH_FINGERPRINT_KEY"]

    first = key_after("install")
    assert len(first) >= 32
    assert key_after("upgrade", replicas=3) == first
    cluster.kubectl("create", "secret", "generic", "mine", "--from-literal=TOKENTACH_FINGERPRINT_KEY=mine")
    assert key_after("upgrade", fingerprintSecret="mine") == "mine"
    assert key_after("upgrade") not in (first, "mine")
    cluster.helm("uninstall", "tokentach")
    own = {"proxy": SHARED | {"fingerprintSecret": "mine"}}
    assert "Secret" not in by_kind(render(cluster, own))


def test_the_webhooks_resources_can_be_removed(cluster):
    values = NO_MONITORING | {"image": IMAGE, "webhook": {"resources": None}}
    [webhook] = pod_of(by_kind(render(cluster, values))["Deployment"])["spec"]["containers"]
    assert "resources" not in webhook


def test_the_shared_proxy_restarts_only_for_keys_that_do_not_reload(cluster):
    def template(config):
        return pod_of(
            by_kind(render(cluster, NO_MONITORING | {"proxy": SHARED | {"config": config}}))["Deployment"]
        )

    reloaded = {
        "routes": {"a": {"upstream": "http://a"}},
        "prices": {"m": {"input": 1}},
        "objectives": {"ttft_seconds": 2},
    }
    assert template({}) == template(reloaded) != template({"tokenizer": False})
    assert "subPath" not in json.dumps(template({}))


def test_an_image_without_a_tag_gets_the_charts_version_and_otlp_reaches_the_shared_proxy(cluster):
    values = {
        "image": "registry.example.com:5000/tokentach",
        "webhook": {"enabled": False},
        "proxy": {"enabled": True},
    }
    [proxy] = pod_of(by_kind(render(cluster, values | PUSH_VALUES))["Deployment"])["spec"]["containers"]
    assert proxy["image"] == f"registry.example.com:5000/tokentach:{__version__}"
    config = load_config(None, environment(proxy, FINGERPRINT))
    assert (config.settings.workload, config.settings.namespace) == ("tokentach", NAMESPACE)
    assert config.otlp.metrics.interval_s == 15
