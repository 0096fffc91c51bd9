"""A real API server accepts what `inject` writes, where `restricted` is enforced."""

import json
import shutil

import pytest
import yaml

from tests.support.admission import admit, by_kind, objects_in
from tests.support.cluster import running_cluster
from tests.support.pods import IMAGE, MANIFESTS, ROOT, injected, pod_of
from tests.support.programs import from_conda_forge
from tokentach.kubernetes.discovery import KINDS

EVERY_KIND = (MANIFESTS / "kinds.yaml").read_text()
APP = (MANIFESTS / "app.yaml").read_text(encoding="utf-8")
EVERY_FLAG = [
    *("--provider=anthropic", "--route=mine=http://llm/v1", "--env=LLM=mine", "--config-map=routes"),
    *("--otlp-endpoint=http://$(NODE_IP):4317", "--sidecar-secret=otlp", "--cpu=250m:1", "--memory=1Gi"),
    *("--sidecar-env=A=y", "--sidecar-env=B=1e3", "--sidecar-env=C=0o17", "--sidecar-env=D=off"),
    *("--tls-secret=tls", "--otlp-metrics", "--otlp-logs"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.mark.parametrize("flags", [[], EVERY_FLAG], ids=["no flags", "every flag"])
def test_every_injected_kind_is_accepted(cluster, flags):
    text = injected(EVERY_KIND, *flags)
    assert text.count("restartPolicy: Always") == len(KINDS)
    admit(cluster, text)


def test_the_namespace_refuses_a_laxer_sidecar(cluster):
    laxer = objects_in(injected(EVERY_KIND))[0]
    del laxer["spec"]["initContainers"][0]["securityContext"]["capabilities"]
    result = cluster.attempt("kubectl", "create", "--dry-run=server", "-f", "-", stdin=json.dumps(laxer))
    assert "Forbidden" in result.stderr
    assert 'container "tokentach" must set securityContext.capabilities' in result.stderr


def test_the_plain_manifest_is_accepted(cluster):
    admit(cluster, (ROOT / "deploy/sidecar.yaml").read_text())


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_a_live_deployment_is_injected_and_restored(cluster, form):
    def live():
        return cluster.kubectl("get", "deployment/chat", "--output", form)

    cluster.kubectl("apply", "-f", "-", stdin=APP)
    before = pod_of(yaml.safe_load(live()))
    cluster.kubectl("apply", "-f", "-", stdin=injected(live(), *EVERY_FLAG))
    after = live()
    init_containers = pod_of(yaml.safe_load(after))["spec"]["initContainers"]
    assert [each["name"] for each in init_containers] == ["tokentach", "tokentach-trust", "migrate"]
    assert injected(after, *EVERY_FLAG) == after
    cluster.kubectl("apply", "-f", "-", stdin=injected(after, "--remove"))
    assert pod_of(yaml.safe_load(live())) == before
    cluster.kubectl("delete", "-f", "-", stdin=APP)


def test_a_reference_is_replaced_in_a_deployment_that_apply_did_not_make(cluster):
    def live():
        return cluster.kubectl("get", "deployment/chat", "--output=yaml")

    deployment = by_kind(APP)["Deployment"]
    hidden = {"name": "LLM", "valueFrom": {"secretKeyRef": {"name": "llm", "key": "url"}}}
    pod_of(deployment)["spec"]["containers"][0]["env"].append(hidden)
    cluster.kubectl("create", "-f", "-", stdin=json.dumps(deployment))
    before = pod_of(yaml.safe_load(live()))
    result = cluster.attempt("kubectl", "apply", "-f", "-", stdin=injected(live(), *EVERY_FLAG))
    assert result.returncode == 0, result.stderr
    after = live()
    assert injected(after, *EVERY_FLAG) == after
    cluster.kubectl("apply", "-f", "-", stdin=injected(after, "--remove"))
    assert pod_of(yaml.safe_load(live())) == before
    cluster.kubectl("delete", "deployment/chat")


def test_a_live_deployment_of_the_first_release_is_upgraded(cluster):
    def live():
        return cluster.kubectl("get", "deployment/chat", "--output=yaml")

    released = yaml.safe_load((MANIFESTS / "injected-by-0.1.0.yaml").read_text())
    pod_of(released)["spec"]["containers"][0]["securityContext"] = pod_of(released)["spec"]["initContainers"][
        0
    ]["securityContext"]
    for flags in (["--upgrade"], ["--provider=anthropic"]):
        cluster.kubectl("create", "-f", "-", stdin=json.dumps(released))
        result = cluster.attempt("kubectl", "apply", "-f", "-", stdin=injected(live(), *flags))
        assert result.returncode == 0, result.stderr
        [sidecar] = pod_of(yaml.safe_load(live()))["spec"]["initContainers"]
        assert (sidecar["image"], "exec" in sidecar["startupProbe"]) == (IMAGE, True)
        cluster.kubectl("delete", "deployment/chat")


def test_the_helm_plugin_injects_a_chart(cluster, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: chat\nversion: 1.0.0\n")
    cluster.helm("plugin", "install", ROOT / "deploy/helm/post-renderer")
    command = "template", tmp_path, "--post-renderer=tokentach", f"--post-renderer-args=--image={IMAGE}"
    (tmp_path / "templates/app.yaml").write_text(json.dumps(by_kind(APP)["Service"]))
    assert by_kind(cluster.helm(*command)).keys() == {"Service"}
    (tmp_path / "templates/app.yaml").write_text(APP, encoding="utf-8")
    assert by_kind(cluster.helm(*command)) == by_kind(injected(APP))


def test_the_kustomize_function_injects_and_follows_a_generated_name(cluster, tmp_path):
    shutil.copytree(ROOT / "deploy/kustomize", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "tokentach.yaml").open("a") as settings:
        settings.write("  config-map: tt\n")
    (tmp_path / "app.yaml").write_text(APP, encoding="utf-8")
    kustomization = {
        "resources": ["app.yaml"],
        "configMapGenerator": [{"name": "tt", "literals": ["config.yaml=tokenizer: false"]}],
        "transformers": ["tokentach.yaml"],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
    kustomize = from_conda_forge("kustomize", "kustomize") / "kustomize"
    result = cluster.attempt(kustomize, "build", "--enable-alpha-plugins", "--enable-exec", tmp_path)
    assert result.returncode == 0, result.stderr
    found = by_kind(result.stdout)
    [volume] = pod_of(found["Deployment"])["spec"]["volumes"]
    assert volume["configMap"]["name"] == found["ConfigMap"]["metadata"]["name"] != "tt"
    admit(cluster, result.stdout)
