"""A second run, an upgrade or a removal loses nothing in silence, also on what release 0.1.0 wrote."""

import pytest
import yaml

from tests.support.pods import (
    IMAGE,
    MANIFESTS,
    container,
    environment,
    injected,
    pod,
    pod_of,
    refusal,
    run_inject,
)
from tokentach.config.load import load_config

OLD, NEW = "http://vllm.ml.svc:8000", "http://vllm-new.ml.svc:8000"
APP = [pod(container(env={"OPENAI_BASE_URL": f"{OLD}/v1"}))]
FROM_SECRET = [pod(container(env={"LLM": {"secretKeyRef": {"name": "llm", "key": "url"}}}))]
RELEASED = (MANIFESTS / "injected-by-0.1.0.yaml").read_text()
RELEASED_FLAGS = (
    "--provider=anthropic",
    "--config-map=tt",
    "--otlp-endpoint=http://otel:4317",
    "--cpu=500m:1",
    "--memory=192Mi:512Mi",
)


def edit_route(text, old=OLD, new=NEW):
    edited = text.replace(f'"upstream": "{old}"', f'"upstream": "{new}"')
    assert edited != text
    return edited


def spec_of(text):
    return pod_of(yaml.safe_load(text))["spec"]


def destination(text, variable="OPENAI_BASE_URL"):
    """Where the application's calls end up, with or without a sidecar."""
    spec = spec_of(text)
    url = environment(spec["containers"][0])[variable]
    if "initContainers" not in spec:
        return url
    name, slash, path = url.removeprefix("http://127.0.0.1:8642/").partition("/")
    return f"{load_config(None, environment(spec['initContainers'][0])).routes[name].upstream}{slash}{path}"


@pytest.mark.parametrize("flags", [[], ["--remove"], ["--upgrade"]])
@pytest.mark.parametrize(
    "text",
    [injected(APP), injected(APP, f"--route=vllm={OLD}"), RELEASED, RELEASED.replace("vllm-ml-8000", "vllm")],
    ids=["generated name", "chosen name", "0.1.0", "0.1.0 with a chosen name"],
)
def test_traffic_stays_with_an_edited_route(text, flags):
    assert destination(injected(edit_route(text), *flags)) == f"{NEW}/v1"
    assert destination(injected(text, *flags)) == f"{OLD}/v1"


@pytest.mark.parametrize(
    "text", [injected(APP, f"--route=vllm={OLD}"), RELEASED.replace("vllm-ml-8000", "vllm")]
)
def test_a_flag_that_contradicts_an_edit_stops_the_rerun(text):
    assert f"leads to {NEW} in the manifest" in refusal(edit_route(text), f"--route=vllm={OLD}")
    assert destination(injected(edit_route(text), f"--route=vllm={NEW}")) == f"{NEW}/v1"


def test_a_rerun_stops_where_an_edit_cannot_be_told_from_a_flag_of_the_first_release():
    """As after `--route vllm=URL/v1`: neither the route's name nor the path shows where it led."""
    text = edit_route(
        RELEASED.replace("vllm-ml-8000/v1", "vllm").replace("vllm-ml-8000", "vllm"), new=f"{OLD}/v1"
    )
    assert destination(injected(text)) == f"{OLD}/v1"
    edited = edit_route(text, f"{OLD}/v1", f"{NEW}/v1")
    assert f"leads to {NEW}/v1 in the manifest" in refusal(edited)
    assert (
        destination(injected(edited, f"--route=vllm={NEW}/v1", "--env=OPENAI_BASE_URL=vllm")) == f"{NEW}/v1"
    )


def test_a_flag_may_move_a_route_that_was_not_edited():
    first = injected([pod()], f"--route=vllm={OLD}", "--env=LLM=vllm")
    result = run_inject(first, f"--route=vllm={NEW}", "--env=LLM=vllm")
    assert destination(result.stdout, "LLM") == NEW
    assert f"LLM led to {OLD}, and now leads to {NEW}" in result.stderr


def test_a_built_in_route_that_was_redirected_never_goes_back_to_the_public_api():
    gateway = '{"anthropic": {"upstream": "https://gateway"}, "vllm-ml-8000"'
    text = injected(APP, "--provider=anthropic").replace('{"vllm-ml-8000": {', gateway + ": {")
    assert destination(injected(text, "--provider=anthropic"), "ANTHROPIC_BASE_URL") == "https://gateway"
    assert destination(injected(text, "--remove"), "ANTHROPIC_BASE_URL") == "https://gateway"
    released = RELEASED.replace('{"vllm-ml-8000": {', gateway + ": {")
    assert "--route anthropic=https://gateway" in refusal(released, "--provider=anthropic")
    assert "led to https://gateway" in run_inject(released, "--remove").stderr


@pytest.mark.parametrize("flags", [["--env=LLM"], ["--remove"]])
def test_an_edit_whose_destination_is_hidden_stops_the_command(flags):
    edited = injected(FROM_SECRET, "--env=LLM").replace("name: llm\n", "name: other\n")
    assert "the route of LLM was edited" in refusal(edited, *flags)


def test_a_route_that_was_added_or_is_used_by_hand_is_not_dropped():
    added = injected(APP).replace(
        '{"vllm-ml-8000": {', '{"mine": {"upstream": "http://m"}, "vllm-ml-8000": {'
    )
    assert "--route mine=http://m" in refusal(added)
    assert "http://m" in injected(added, "--route=mine=http://m")
    used = injected(APP, "--provider=groq").replace(
        "value: http://127.0.0.1:8642/vllm-ml-8000/v1", "value: http://127.0.0.1:8642/vllm-ml-8000/v2"
    )
    assert f"--route vllm-ml-8000={OLD}" in refusal(used, "--provider=groq")


def test_a_rerun_lists_what_goes():
    report = run_inject(RELEASED).stderr
    lost = (
        "ANTHROPIC_BASE_URL",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "(500m to 70m)",
        "tokentach-config",
        "--upgrade",
    )
    assert [each for each in lost if each not in report] == []
    assert "note" not in run_inject(RELEASED, *RELEASED_FLAGS).stderr
    assert "startupProbe" in run_inject(injected(APP).replace("Threshold: 120", "Threshold: 600")).stderr
    assert "the route spare" in run_inject(injected(APP, "--route=spare=http://s")).stderr


def test_an_upgrade_keeps_every_setting_and_can_still_be_removed():
    upgraded = injected(RELEASED, "--upgrade")
    before, after = spec_of(RELEASED), spec_of(upgraded)
    [old], [new] = before.pop("initContainers"), after.pop("initContainers")
    assert after == before
    assert {key for key in new if new[key] != old[key]} == {"image", "env", "startupProbe", "livenessProbe"}
    assert environment(new) == environment(old) | {
        "TOKENTACH_METRICS_FINAL_SCRAPE_SECONDS": "28",
        "TOKENTACH_WORKLOAD": "chat",
        "TOKENTACH_NAMESPACE": "shop",
    }
    assert (new["image"], "httpGet" in upgraded) == (IMAGE, False)
    assert injected(upgraded, "--upgrade") == upgraded
    assert injected(upgraded, "--remove") == injected(RELEASED, "--remove")


def test_an_upgrade_reaches_every_container_of_ours_and_takes_no_settings():
    text = injected(injected(APP, "--tls-secret=tls"), "--upgrade", "--image=tokentach:next")
    assert [each["image"] for each in spec_of(text)["initContainers"]] == ["tokentach:next"] * 2
    assert "no other setting" in refusal(text, "--upgrade", "--cpu=1")
    assert "no sidecar to upgrade" in refusal(APP, "--upgrade")


def test_a_manifest_and_a_configuration_of_the_first_release_still_work():
    assert injected(RELEASED, "--remove") == (MANIFESTS / "before-0.1.0.yaml").read_text()
    env = environment(spec_of(RELEASED)["initContainers"][0])
    config = load_config(MANIFESTS / "config-of-0.1.0.yaml", env)
    assert str(config.routes["vllm-ml-8000"].upstream) == OLD
    assert (config.routes["bedrock"].provider, config.routes["bedrock"].region) == (
        "aws.bedrock",
        "us-east-1",
    )
    objectives = config.objectives(config.routes["vllm"], "small")
    assert (objectives.ttft_seconds, objectives.output_tps) == (0.5, 40)
    assert (config.settings.prices["small"].cache_read, config.settings.limits.drain_seconds) == (0.05, 20)
    assert config.otlp.traces.destination.protocol == "grpc"
