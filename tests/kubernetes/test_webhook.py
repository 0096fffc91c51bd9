"""The webhook gives a labelled pod what `inject` would, and never refuses one."""

import json
import ssl
from contextlib import closing

import pytest
import yaml

from tests.support.pods import IMAGE, InjectedPod, container, environment, injected, pod
from tests.support.process import fetch, run_tokentach, wait_for
from tests.support.webhook import LABEL, patched, review_of, running_webhook, write_certificate
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.webhook import admission

VLLM = {"OPENAI_BASE_URL": "http://vllm.ml.svc:8000/v1"}
FROM_SECRET = {"secretKeyRef": {"name": "llm", "key": "url"}}


def labelled(*containers, labels=None, annotations=None, owner=None, **spec):
    metadata = {"labels": LABEL | (labels or {})} | ({"annotations": annotations} if annotations else {})
    result = pod(*containers or [container(env=VLLM)], metadata=metadata, **spec)
    if owner:
        kind, name = owner.split("/")
        del result["metadata"]["name"]
        references = [{"kind": kind, "name": name, "controller": True}]
        result["metadata"] |= {"generateName": f"{name}-", "ownerReferences": references}
    return result


def decide(original, **request):
    """The result, the pod as it is admitted, and the warnings as one text."""
    decision = admission.decide(review_of(original, **request)["request"], Options(image=IMAGE))
    assert all(warning.isprintable() for warning in decision.warnings)
    return decision.result, patched(original, decision.patch), " ".join(decision.warnings)


def test_a_pod_gets_what_inject_would_write():
    annotations = {"tokentach/provider": "anthropic", "tokentach/cpu": "1", "tokentach/tls-secret": "tls"}
    original = labelled(annotations=annotations, initContainers=[container("migrate")])
    result, admitted, warnings = decide(original)
    expected = InjectedPod([original])
    assert (result, warnings) == ("injected", "")
    assert (admitted["metadata"], admitted["spec"]) == (expected.metadata, expected.spec)
    assert decide(admitted) == ("ignored", admitted, "")


@pytest.mark.parametrize(
    ("owner", "labels", "name"),
    [
        ("ReplicaSet/chat-api-7d9c6b5f4", {"pod-template-hash": "7d9c6b5f4"}, "chat-api"),
        ("ReplicaSet/canary-6cf78c66c5", {"rollouts-pod-template-hash": "6cf78c66c5"}, "canary"),
        ("ReplicaSet/chat-v2", {}, "chat-v2"),
        ("StatefulSet/agent-2", {}, "agent-2"),
        ("Job/nightly-29970245", {}, "nightly"),
        ("Job/backfill-20260101", {}, "backfill-20260101"),
        ("Job/queue-x7k2p", {"scaledjob.keda.sh/name": "queue"}, "queue"),
        ("RayCluster/trainer", {}, "trainer"),
        ("Job/nightly-29970245", {"tokentach/workload": "mine"}, "mine"),
        (None, {}, "chat"),
    ],
)
def test_the_workload_is_named_after_the_owner(owner, labels, name):
    _, admitted, _ = decide(labelled(owner=owner, labels=labels))
    assert admitted["metadata"]["labels"]["tokentach/workload"] == name
    assert environment(admitted["spec"]["initContainers"][0])["TOKENTACH_WORKLOAD"] == name


def test_a_reference_is_followed_without_being_named():
    env = {"OPENAI_BASE_URL": FROM_SECRET, "OPENAI_API_KEY": {"secretKeyRef": {"name": "llm", "key": "key"}}}
    _, admitted, _ = decide(labelled(container(env=env)))
    sources = {"llm": {"url": "http://vllm/v1", "key": "sk-hunter2"}}
    assert admitted["spec"]["containers"][0]["env"][0] == {
        "name": "OPENAI_BASE_URL",
        "value": "http://127.0.0.1:8642/llm-url",
    }
    values = environment(admitted["spec"]["initContainers"][0], sources).values()
    assert "http://vllm/v1" in values
    assert "sk-hunter2" not in values


def test_the_sidecar_starts_after_a_mesh_and_leaves_its_containers_alone():
    mesh = [container("istio-init"), container("istio-proxy", restartPolicy="Always")]
    original = labelled(
        container(),
        container("linkerd-proxy"),
        annotations={"tokentach/provider": "openai"},
        initContainers=[*mesh, container("migrate")],
    )
    spec = decide(original)[1]["spec"]
    assert [each["name"] for each in spec["initContainers"]] == [
        "istio-init",
        "istio-proxy",
        "tokentach",
        "migrate",
    ]
    assert ["env" in each for each in spec["containers"]] == [True, False]


@pytest.mark.parametrize(
    ("original", "warning"),
    [
        (labelled(container()), "tokentach/provider"),
        (labelled(container(envFrom=[{"secretRef": {"name": "llm"}}])), "tokentach/env"),
        (labelled(container(env={"OLLAMA_HOST": FROM_SECRET})), "tokentach/env: OLLAMA_HOST"),
        (labelled(container(env={"OPENAI_API_BASE_URLS": FROM_SECRET})), "left alone"),
        (labelled(resources={"limits": {"memory": "128Mi"}}), "`resources` of its own"),
        (labelled(hostNetwork=True), "hostNetwork"),
        (labelled(container(env=VLLM, ports=[{"containerPort": 8642}])), "with tokentach/port"),
        (labelled(container(env=VLLM | {"HTTPS_PROXY": "socks5://p"})), "SOCKS"),
        (labelled(container(env=VLLM | {"HTTP_PROXY": "ftp://p"})), "would not start"),
        (labelled(annotations={"tokentach/provder": "openai"}), "Did you mean provider?"),
        (labelled(annotations={"tokentach/cpu": "lots\n"}), "write it like 250m:1"),
        (labelled(annotations={"tokentach/container": "ap"}), "matches nothing"),
        (labelled(annotations={"tokentach/env": "LLM=nowhere"}), "no route"),
        (labelled(annotations={"tokentach/sidecar-env": "TOKENTACH_TOKENIZER=maybe"}), "would not start"),
        (labelled(annotations={"tokentach/otlp-logs": "true"}), "need tokentach/otlp-endpoint"),
        (labelled(annotations={"tokentach/undo": "{"}), "damaged"),
        (labelled() | {"spec": {"containers": []}}, "containers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_on_any_doubt_the_pod_starts_as_it_was(original, warning):
    result, admitted, warnings = decide(original)
    assert (result, admitted) == ("skipped", original)
    assert warning in warnings


def test_a_sidecar_that_inject_added_gets_the_webhooks_image_and_keeps_its_routes():
    flags = "--image=registry.example.com/tokentach:old", "--provider=anthropic"
    earlier = yaml.safe_load(injected([labelled()], *flags))
    result, admitted, warnings = decide(earlier)
    assert (result, "inject --remove" in warnings) == ("injected", True)
    earlier["spec"]["initContainers"][0]["image"] = IMAGE
    assert admitted == earlier

    earlier["metadata"]["annotations"]["tokentach/cpu"] = "1"
    assert "keeps its own settings" in decide(earlier)[2]
    earlier["metadata"]["annotations"]["tokentach/cpu"] = "much"
    assert "keeps its sidecar, " in decide(earlier)[2]
    del earlier["metadata"]["annotations"]["tokentach/undo"]
    assert "hand-written" in decide(earlier)[2]


def test_a_fault_of_ours_costs_only_the_sidecar(monkeypatch):
    monkeypatch.setattr(admission.pod, "add_sidecar", lambda plan: {}["sk-hunter2"])
    result, admitted, warnings = decide(labelled())
    assert (result, admitted) == ("error", labelled())
    assert "KeyError" in warnings
    assert "hunter2" not in warnings


@pytest.mark.parametrize(
    ("original", "request_fields"),
    [
        (pod(container(env=VLLM)), {}),
        (labelled(labels={"tokentach/inject": "false"}), {}),
        (labelled(), {"operation": "UPDATE"}),
        (labelled() | {"kind": "Deployment"}, {}),
        (None, {}),
    ],
)
def test_only_new_labelled_pods_are_changed(original, request_fields):
    assert decide(original, **request_fields) == ("ignored", original, "")


def test_the_command_serves_counts_reloads_its_certificate_and_stops(tmp_path):
    with running_webhook(tmp_path, "--cpu=2", "--memory=1Gi", "--env=LLM") as webhook:
        assert fetch(f"{webhook.admin_url}/readyz") == "ok\n"
        app = container(env={"LLM": "http://vllm/v1"})
        admitted, _ = webhook.admit(labelled(app, annotations={"tokentach/cpu": "1"}))
        assert admitted["spec"]["initContainers"][0]["resources"]["limits"] == {"cpu": "1", "memory": "1Gi"}
        assert "no base URL" in webhook.admit(labelled(container()))[1][0]
        for body in (b"", b"\xff", b"[]", json.dumps({"request": 1}), b'{"request": {"a":' + b"[" * 100_000):
            assert webhook.post(body)[0] == 400
        counts = [
            webhook.metric("admissions_total", result=each) for each in ("injected", "skipped", "error")
        ]
        assert counts == [1, 1, 5]
        wait_for(lambda: "shop/chat: skipped" in webhook.log_path.read_text())

        (tmp_path / "tls.key").write_text("half written")
        wait_for(lambda: webhook.metric("certificate_errors_total"))
        assert webhook.admit(labelled())[0] != labelled()
        renewed = write_certificate(tmp_path)
        wait_for(lambda: "reloaded" in webhook.log_path.read_text())
        with pytest.raises(ssl.SSLCertVerificationError):
            webhook.admit(labelled())
        webhook.authority = renewed
        assert webhook.admit(labelled())[0] != labelled()
        webhook.process.terminate()
        assert webhook.process.wait(20) == 0


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("--env=LLM=openai", "in every pod"), ("--sidecar-env=TOKENTACH_PRICES=cheap", "would not start")],
)
def test_a_mistaken_default_stops_the_start(flag, expected):
    result = run_tokentach("webhook", f"--image={IMAGE}", flag)
    assert result.returncode == 1
    assert expected in result.stderr


def test_a_replica_that_is_stopping_answers_and_closes_the_connection(tmp_path):
    with (
        running_webhook(tmp_path, "--accept-after-signal=60") as webhook,
        closing(webhook.connect()) as connection,
    ):

        def is_closed_after_an_answer():
            connection.request("POST", "/mutate", json.dumps(review_of(labelled())))
            reply = connection.getresponse()
            assert "patch" in json.load(reply)["response"]
            return reply.will_close

        assert not is_closed_after_an_answer()
        webhook.process.terminate()
        wait_for(is_closed_after_an_answer)
        webhook.process.kill()
