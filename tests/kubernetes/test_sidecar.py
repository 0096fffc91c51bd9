"""What is added to the pod."""

import pytest
import yaml

from tests.support.pods import ROOT, InjectedPod, container, injected, pod, pod_of, refusal, run_inject
from tokentach import __version__
from tokentach.cli.inject import inject
from tokentach.config.schema import Limits
from tokentach.config.sdks import BASE_URL_VARIABLES

OPENAI = "--provider", "openai"


def test_it_is_a_native_sidecar_ahead_of_other_init_containers():
    result = InjectedPod([pod(initContainers=[container("migrate")])], *OPENAI)
    assert [each["name"] for each in result.spec["initContainers"]] == ["tokentach", "migrate"]
    assert result.sidecar["restartPolicy"] == "Always"
    assert "readinessProbe" not in result.sidecar


def test_traffic_is_on_loopback_and_only_the_admin_port_is_announced():
    result = InjectedPod([pod()], *OPENAI, "--port", "7001", "--admin-port", "7002")
    values = {entry["name"]: entry.get("value") for entry in result.sidecar["env"]}
    assert values["TOKENTACH_LISTEN"] == "127.0.0.1:7001"
    assert values["TOKENTACH_ADMIN_LISTEN"] == "[$(POD_IP)]:7002"
    assert result.env()["OPENAI_BASE_URL"] == "http://127.0.0.1:7001/openai/v1"
    assert result.sidecar["ports"] == [{"name": "tokentach", "containerPort": 7002}]
    assert result.metadata["annotations"]["prometheus.io/port"] == "7002"


@pytest.mark.parametrize("own", [{"prometheus.io/scrape": "true"}, {"prometheus.io/port": "8080"}])
def test_the_applications_scrape_annotations_are_neither_overwritten_nor_added_to(own):
    result = InjectedPod([pod(metadata={"annotations": own})], *OPENAI)
    assert {key: value for key, value in result.metadata["annotations"].items() if "prom" in key} == own
    assert "PodMonitor" in result.report


def test_the_workload_label_is_a_valid_label_and_can_be_chosen():
    def label(**fields):
        return InjectedPod([pod(**fields)], *OPENAI).metadata["labels"]["tokentach/workload"]

    assert label(name="a" * 62 + "-long") == "a" * 62
    assert label(metadata={"labels": {"tokentach/workload": "mine"}}) == "mine"


def test_scrape_annotations_can_be_left_out():
    assert "prometheus.io" not in injected([pod()], *OPENAI, "--no-scrape-annotations")


@pytest.mark.parametrize(("spec", "own"), [({}, 30), ({"terminationGracePeriodSeconds": 300}, 300)])
def test_the_grace_period_covers_the_application_and_then_the_drain(spec, own):
    grace = InjectedPod([pod(**spec)], *OPENAI).spec["terminationGracePeriodSeconds"]
    assert grace == own + 30 > own + Limits().drain_seconds + Limits().flush_seconds


def test_a_grace_period_of_zero_is_respected():
    result = InjectedPod([pod(terminationGracePeriodSeconds=0)], *OPENAI)
    assert result.spec["terminationGracePeriodSeconds"] == 0


def test_the_sidecar_does_not_inherit_root_from_the_pod():
    assert "runAsUser" not in InjectedPod([pod()], *OPENAI).sidecar["securityContext"]
    as_root = InjectedPod([pod(securityContext={"runAsUser": 0})], *OPENAI)
    assert as_root.sidecar["securityContext"]["runAsUser"] == 65532


def test_a_seccomp_profile_is_set_only_where_the_pod_has_one():
    def has_profile(original):
        return "seccompProfile" in InjectedPod([original], *OPENAI).sidecar["securityContext"]

    profile = {"seccompProfile": {"type": "RuntimeDefault"}}
    assert has_profile(pod(securityContext=profile))
    assert has_profile(pod(container(securityContext=profile)))
    assert not has_profile(pod(securityContext={"runAsUser": 0}))


def test_a_lost_qos_class_is_pointed_out():
    objects = [pod(container(resources={"limits": {"cpu": 1, "memory": "1Gi"}}))]
    assert "Guaranteed" in InjectedPod(objects, *OPENAI).report
    sized = InjectedPod(objects, *OPENAI, "--cpu", "1", "--memory", "1Gi")
    assert "Guaranteed" not in sized.report
    assert sized.sidecar["resources"]["requests"] == {"cpu": "1", "memory": "1Gi"}


@pytest.mark.parametrize(("port", "protocol"), [(4317, "grpc"), (4318, None)])
def test_spans_go_to_the_endpoint_with_the_pods_name(port, protocol):
    env = InjectedPod([pod()], *OPENAI, "--otlp-endpoint", f"http://$(NODE_IP):{port}").env("tokentach")
    assert env["OTEL_EXPORTER_OTLP_ENDPOINT"] == f"http://127.0.0.1:{port}"
    assert env.get("OTEL_EXPORTER_OTLP_PROTOCOL") == protocol
    assert env["OTEL_RESOURCE_ATTRIBUTES"] == "k8s.pod.name=chat-1,k8s.namespace.name=shop"


def test_a_config_map_a_secret_and_variables_reach_the_sidecar():
    flags = "--config-map", "routes", "--sidecar-secret", "otlp", "--sidecar-env", "A=no", "--env", "LLM=mine"
    result = InjectedPod([pod()], *flags, sources={"otlp": {"B": "b"}})
    [mount], [volume], env = result.sidecar["volumeMounts"], result.spec["volumes"], result.env("tokentach")
    assert volume == {"name": mount["name"], "configMap": {"name": "routes"}}
    assert (env["TOKENTACH_CONFIG"], env["A"], env["B"]) == (f"{mount['mountPath']}/config.yaml", "no", "b")


@pytest.mark.parametrize(
    ("unfit", "reason"),
    [
        (pod(hostNetwork=True), "hostNetwork"),
        (pod(os={"name": "windows"}), "Windows"),
        (pod(container(ports=[{"containerPort": 9642}])), "--admin-port"),
        (pod(container(), container("tokentach")), "did not add"),
        (
            pod(metadata={"ownerReferences": [{"kind": "Job", "name": "j", "controller": True}]}),
            "Job/j manages",
        ),
    ],
)
def test_a_pod_that_cannot_take_the_sidecar_is_left_alone(unfit, reason):
    assert reason in refusal([unfit], *OPENAI)


def test_new_flags_replace_the_old_ones():
    first = injected([pod()], *OPENAI, "--config-map", "routes", "--sidecar-secret", "otlp")
    flags = "--provider", "anthropic", "--image", "registry.example.com/tokentach:next"
    assert yaml.safe_load(injected(first, *flags)) == yaml.safe_load(injected([pod()], *flags))
    assert "the flags that routed it are missing" in refusal(first)


def test_edits_made_after_injection_survive_removal():
    edited = yaml.safe_load(injected([pod()], *OPENAI))
    env = {"OPENAI_BASE_URL": "http://mine/v1", "OTHER": "http://127.0.0.1:8642/groq"}
    edited["spec"] |= {"containers": [container(env=env)], "terminationGracePeriodSeconds": 99}
    result = run_inject([edited], "--remove")
    assert yaml.safe_load(result.stdout) == pod(container(env=env), terminationGracePeriodSeconds=99)
    assert "OTHER was set by hand and still leads to the sidecar" in result.stderr


def test_a_damaged_undo_annotation_is_reported():
    assert "is damaged" in refusal([pod(metadata={"annotations": {"tokentach/undo": "{"}})], "--remove")


def test_the_plain_manifest_is_what_inject_writes():
    plain = pod_of(yaml.safe_load((ROOT / "deploy/sidecar.yaml").read_text()))
    context = plain["spec"]["containers"][0]["securityContext"]
    app = container(env={"OPENAI_BASE_URL": "http://vllm.ml.svc:8000/v1"}, securityContext=context)
    before = pod(app, metadata={"labels": {"app": "chat"}})
    result = InjectedPod([before], "--route", "vllm=http://vllm.ml.svc:8000")
    del result.metadata["name"], result.metadata["annotations"]["tokentach/undo"]
    assert plain == {"metadata": result.metadata, "spec": result.spec}


def test_the_docs_list_every_variable_and_flag():
    docs = (ROOT / "docs/kubernetes.md").read_text(encoding="utf-8")
    flags = [(each.secondary_opts or each.opts)[0] for each in inject.params if each.name != "file"]
    assert [name for name in (*BASE_URL_VARIABLES, *flags) if f"`{name}" not in docs] == []


def test_the_chart_has_the_programs_version():
    chart = yaml.safe_load((ROOT / "deploy/helm/tokentach/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__
