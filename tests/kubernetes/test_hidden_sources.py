"""A Secret or ConfigMap that cannot be seen may hold a private URL, which only an explicit flag replaces."""

import pytest

from tests.support.pods import IMAGE, InjectedPod, container, environment, injected, pod, refusal, run_inject
from tests.support.webhook import LABEL, patched, review_of
from tokentach.config.load import load_config
from tokentach.kubernetes.options import Options
from tokentach.kubernetes.webhook import admission

PRIVATE = "https://llm.corp/v1"
ENV_FROM = [{"secretRef": {"name": "llm"}}]
OPTIONAL = {"secretKeyRef": {"name": "override", "key": "url", "optional": True}}


def admitted(app, **settings):
    annotations = {f"tokentach/{name}": value for name, value in settings.items()}
    original = pod(app, metadata={"labels": LABEL, "annotations": annotations})
    decision = admission.decide(review_of(original)["request"], Options(image=IMAGE))
    return patched(original, decision.patch)["spec"], " ".join(decision.warnings)


@pytest.mark.parametrize(
    ("provider", "source", "env"),
    [
        ("openai", {"secretRef": {"name": "llm"}}, {}),
        ("openai", {"configMapRef": {"name": "llm"}}, {}),
        ("openai", {"secretRef": {"name": "llm", "optional": True}}, {}),
        ("openai", {"secretRef": {"name": "llm"}, "prefix": "OPENAI_"}, {}),
        ("openai", {"secretRef": {"name": "llm"}, "prefix": "OPENAI_API_"}, {}),
        ("openai", {"secretRef": {"name": "llm"}, "prefix": "AZURE_"}, {}),
        ("openai", {"secretRef": {"name": "llm"}}, {"OPENAI_BASE_URL": ""}),
        ("mistral", {"secretRef": {"name": "llm"}}, {}),
        ("anthropic", {"configMapRef": {"name": "llm"}, "prefix": "ANTHROPIC_"}, {}),
    ],
)
def test_a_provider_leaves_a_container_alone_and_names_both_ways_on(provider, source, env):
    app = container(env=env, envFrom=[source])
    spec, warnings = admitted(app, provider=provider)
    assert spec == {"containers": [app]}
    for text in (warnings, refusal([pod(app)], "--provider", provider)):
        assert "/llm may hold a private base URL" in text
        assert f"_BASE_URL={provider}." in text


def test_the_rest_of_the_pod_is_still_routed():
    app = container(env={"ANTHROPIC_BASE_URL": "https://gateway"}, envFrom=ENV_FROM)
    sources = {"llm": {"OPENAI_BASE_URL": PRIVATE}}
    result = InjectedPod([pod(app, container("plain"))], "--provider=openai", sources=sources)
    assert result.env() == {"OPENAI_BASE_URL": PRIVATE, "ANTHROPIC_BASE_URL": "http://127.0.0.1:8642/gateway"}
    assert result.env("plain") == {"OPENAI_BASE_URL": "http://127.0.0.1:8642/openai/v1"}


def test_a_source_that_cannot_hold_the_url_is_no_obstacle():
    seen = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "llm"},
        "data": {"OPENAI_API_KEY": "x"},
    }
    app = container(envFrom=[*ENV_FROM, {"prefix": "DB_", "secretRef": {"name": "db"}}])
    result = InjectedPod([seen, pod(app)], "--provider=openai", sources={"llm": {}, "db": {}})
    assert result.env() == {"OPENAI_BASE_URL": "http://127.0.0.1:8642/openai/v1"}


def test_an_empty_secret_is_taken_for_a_placeholder():
    empty = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "llm"}}
    assert "may hold" in refusal([empty, pod(container(envFrom=ENV_FROM))], "--provider=openai")


def test_an_explicit_route_replaces_the_url_and_an_upgrade_says_so_again():
    text = injected([pod(container(envFrom=ENV_FROM))], "--env=OPENAI_BASE_URL=openai")
    assert "value: http://127.0.0.1:8642/openai/v1" in text
    assert "overrides any value that secret/llm" in run_inject(text, "--upgrade").stderr
    assert "may hold a private base URL" in refusal(text, "--provider=openai")


def test_an_optional_reference_is_followed_only_by_name():
    app = container(env={"OPENAI_BASE_URL": OPTIONAL})
    for settings in ({}, {"provider": "openai"}):
        spec, warnings = admitted(app, **settings)
        assert spec == {"containers": [app]}
        assert "tokentach/env: OPENAI_BASE_URL" in warnings


@pytest.mark.parametrize(("override", "expected"), [({}, PRIVATE), ({"url": "http://other"}, "http://other")])
def test_a_missing_optional_key_leaves_what_env_from_gave(override, expected):
    app = container(env={"OPENAI_BASE_URL": OPTIONAL}, envFrom=ENV_FROM)
    sources = {"llm": {"OPENAI_BASE_URL": PRIVATE}, "override": override}
    [sidecar] = admitted(app, env="OPENAI_BASE_URL")[0]["initContainers"]
    assert str(load_config(None, environment(sidecar, sources)).routes["override-url"].upstream) == expected
