"""Traffic goes where it went."""

import pytest

from tests.support.pods import InjectedPod, container, injected, pod, refusal, run_inject
from tokentach.config.load import load_config

SIDECAR = "http://127.0.0.1:8642"
VLLM = "http://vllm.ml.svc:8000/v1"
FROM_SECRET = {"secretKeyRef": {"name": "llm", "key": "url"}}


def with_env(**env):
    return [pod(container(env=env))]


@pytest.mark.parametrize(
    ("variable", "url", "route", "upstream", "path"),
    [
        ("OPENAI_BASE_URL", VLLM, "vllm-ml-8000", "http://vllm.ml.svc:8000", "/v1"),
        ("OPENAI_API_BASE", "https://api.openai.com/v1/", "openai", "https://api.openai.com", "/v1/"),
        (
            "OPENAI_BASE_URL",
            "https://API.groq.com:443/openai/v1",
            "groq",
            "https://api.groq.com",
            "/openai/v1",
        ),
        ("ANTHROPIC_BASE_URL", "https://gw.corp/a%20b", "gw-corp", "https://gw.corp", "/a%20b"),
        ("OPENAI_BASE_URL", "http://openai/v1", "openai-http", "http://openai", "/v1"),
        ("OPENAI_BASE_URL", "http://[fd00::1]:81/v1", "fd00-1-81", "http://[fd00::1]:81", "/v1"),
        ("OPENAI_BASE_URL", "http://localhost:8000/v1", "localhost-8000", "http://localhost:8000", "/v1"),
        ("OLLAMA_HOST", "ollama.ml", "ollama-ml-11434", "http://ollama.ml:11434", ""),
    ],
)
def test_a_literal_base_url_becomes_a_route_to_the_same_place(variable, url, route, upstream, path):
    result = InjectedPod(with_env(**{variable: url}))
    assert result.env() == {variable: f"{SIDECAR}/{route}{path}"}
    assert result.routes == {route: {"upstream": upstream}}
    assert f"app: {variable}={SIDECAR}/{route}{path} -> {upstream}{path}\n" in result.report


def test_the_proxy_reads_the_routes_that_were_written():
    result = InjectedPod(with_env(AZURE_OPENAI_ENDPOINT="https://acme.openai.azure.com/"))
    route = load_config(None, result.env("tokentach")).routes["acme-openai-azure-com"]
    assert (str(route.upstream), route.provider) == ("https://acme.openai.azure.com", "azure.ai.openai")


def test_servers_whose_names_look_alike_get_a_route_each():
    result = InjectedPod(with_env(OPENAI_BASE_URL="http://a.b/v1", ANTHROPIC_BASE_URL="https://a-b"))
    assert result.routes == {"a-b": {"upstream": "http://a.b"}, "a-b-2": {"upstream": "https://a-b"}}
    assert result.env()["ANTHROPIC_BASE_URL"] == f"{SIDECAR}/a-b-2"


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        ({}, "no base URL"),
        ({"OPENAI_API_KEY": "sk-hunter2"}, "no base URL"),
        ({"OPENAI_BASE_URL": ""}, "no base URL"),
        ({"OPENAI_BASE_URL": FROM_SECRET}, "comes from Secret llm"),
        ({"OPENAI_BASE_URL": "http://$(HOST)/v1"}, "worked out when the pod starts"),
        ({"OPENAI_BASE_URL": "http://${HOST}/v1"}, "is not a URL"),
        ({"OPENAI_BASE_URL": "https://me:hunter2@llm/v1"}, "holds credentials"),
        ({"OPENAI_BASE_URL": "https://llm/v1?key=hunter2"}, "has a query"),
        ({"OPENAI_BASE_URL": "https://llm:port/v1"}, "cannot be read"),
        ({"OPENAI_BASE_URL": f"{SIDECAR}/openai/v1"}, "already leads to port 8642"),
        ({"OLLAMA_HOST": "0.0.0.0"}, "an address to listen on"),
        ({"OLLAMA_HOST": "127.0.0.1:11434"}, "Ollama may listen there"),
        ({"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "https://bedrock.corp"}, "aws_sign"),
        ({"LLM_URL": "https://api.openai.com/v1"}, "--env LLM_URL"),
    ],
)
def test_with_nothing_to_route_it_stops_says_why_and_names_the_flags(env, reason):
    message = refusal(with_env(**env))
    assert all(part in message for part in ("nothing to route", reason, "--provider", "--route", "--env"))
    assert "hunter2" not in message


def test_a_provider_is_routed_when_asked_for():
    result = InjectedPod([pod()], "--provider", "openai", "--provider", "Anthropic")
    assert result.env() == {
        "OPENAI_BASE_URL": f"{SIDECAR}/openai/v1",
        "ANTHROPIC_BASE_URL": f"{SIDECAR}/anthropic",
    }
    assert "-> https://api.openai.com/v1\n" in result.report


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_API_URL"])
def test_a_provider_flag_never_takes_traffic_from_a_private_server(variable):
    flag = f"--provider={variable.partition('_')[0]}"
    result = InjectedPod(with_env(**{variable: VLLM}), flag)
    assert result.env() == {variable: f"{SIDECAR}/vllm-ml-8000/v1"}
    assert "will not replace it" in refusal(with_env(**{variable: FROM_SECRET}), flag)


@pytest.mark.parametrize(("kind", "reference"), [("ConfigMap", "configMapRef"), ("Secret", "secretRef")])
def test_a_base_url_in_an_env_from_source_is_respected(kind, reference):
    source = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "llm"}, "data": {"BASE_URL": "x"}}
    app = pod(container(envFrom=[{"prefix": "OPENAI_", reference: {"name": "llm"}}]))
    assert f"comes from {kind} llm" in refusal([source, app])
    assert "will not replace it" in refusal([app, source], "--provider", "openai")
    assert f"{kind.lower()}/llm may hold a private base URL" in refusal([app], "--provider", "openai")


@pytest.mark.parametrize(
    ("of_source", "of_pod", "seen"),
    [("shop", None, True), (None, "shop", True), ("shop", "shop", True), ("other", "shop", False)],
)
def test_an_object_without_a_namespace_may_land_in_any(of_source, of_pod, seen):
    metadata = {"name": "llm", "namespace": of_source}
    source = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"OPENAI_BASE_URL": "x"}}
    app = pod(container(envFrom=[{"secretRef": {"name": "llm"}}]), metadata={"namespace": of_pod})
    assert ("will not replace it" in run_inject([source, app], "--provider", "openai").stderr) == seen


@pytest.mark.parametrize("endpoint", ["https://acme.openai.azure.com", FROM_SECRET])
def test_a_provider_flag_never_takes_traffic_from_azure(endpoint):
    objects = with_env(AZURE_OPENAI_ENDPOINT=endpoint)
    assert "--env OPENAI_BASE_URL=openai" in refusal(objects, "--provider", "openai")
    assert (
        f"OPENAI_BASE_URL={SIDECAR}/openai/v1" in run_inject(objects, "--env=OPENAI_BASE_URL=openai").stderr
    )


def test_a_provider_that_borrows_openais_variable_says_what_follows():
    assert "now calls mistral" in InjectedPod([pod()], "--provider", "mistral").report
    assert "note" not in InjectedPod([pod()], "--provider", "openai").report


def test_env_replaces_a_hidden_value_and_says_so():
    flags = "--route", f"vllm={VLLM}/", "--env", "OPENAI_BASE_URL=vllm"
    result = InjectedPod(with_env(OPENAI_BASE_URL=FROM_SECRET), *flags)
    assert result.env() == {"OPENAI_BASE_URL": f"{SIDECAR}/vllm"}
    assert result.routes == {"vllm": {"upstream": VLLM}}
    assert "is replaced as asked" in result.report


def test_a_replaced_reference_is_nulled_for_kubectl_apply_but_only_once():
    flags = "--env", "OPENAI_BASE_URL=openai"
    app = container(env={"OPENAI_BASE_URL": FROM_SECRET})
    assert "valueFrom: null" not in injected([pod(app)], *flags)
    live = InjectedPod([pod(app, metadata={"uid": "1"})], *flags)
    assert live.spec["containers"][0]["env"][0]["valueFrom"] is None
    once = injected([pod(app, metadata={"uid": "1"})], *flags)
    as_stored = once.replace("      valueFrom: null\n", "")
    assert as_stored != once
    assert injected(as_stored, *flags) == as_stored


@pytest.mark.parametrize("flags", [[], ["--env", "OPENAI_BASE_URL=vllm"]])
def test_a_route_flag_names_the_route_of_a_literal_and_keeps_its_path(flags):
    result = InjectedPod(with_env(OPENAI_BASE_URL=VLLM), "--route", "vllm=http://vllm.ml.svc:8000", *flags)
    assert result.env() == {"OPENAI_BASE_URL": f"{SIDECAR}/vllm/v1"}
    assert "note" not in result.report


def test_a_route_flag_does_not_capture_a_neighbouring_url():
    result = InjectedPod(with_env(OPENAI_BASE_URL="http://llm:8000/v1"), "--route", "other=http://llm:800")
    assert result.env() == {"OPENAI_BASE_URL": f"{SIDECAR}/llm-8000/v1"}
    assert f"{SIDECAR}/other -> http://llm:800 (no variable points here" in result.report


def test_a_route_alone_adds_the_sidecar_and_sets_nothing():
    result = InjectedPod([pod()], "--route", f"vllm={VLLM}")
    assert (result.env(), result.routes) == ({}, {"vllm": {"upstream": VLLM}})


def test_a_missing_v1_is_pointed_out_and_can_be_given():
    route = "--route", "vllm=http://vllm:8000"
    assert "OPENAI_BASE_URL=vllm/v1" in InjectedPod([pod()], *route, "--env", "OPENAI_BASE_URL=vllm").report
    result = InjectedPod([pod()], *route, "--env", "OPENAI_BASE_URL=vllm/v1")
    assert result.env() == {"OPENAI_BASE_URL": f"{SIDECAR}/vllm/v1"}


def test_env_alone_routes_the_applications_own_variable():
    assert InjectedPod(with_env(LLM=VLLM), "--env", "LLM").env() == {"LLM": f"{SIDECAR}/vllm-ml-8000/v1"}


def test_a_literal_does_not_take_over_a_route_that_the_config_map_may_define():
    flags = "--config-map", "routes", "--env", "LLM=openai"
    result = InjectedPod(with_env(OPENAI_BASE_URL="https://api.openai.com/v1"), *flags)
    assert result.routes == {"openai-2": {"upstream": "https://api.openai.com"}}
    assert "-> route openai of ConfigMap routes, or else https://api.openai.com/v1" in result.report


def test_a_config_map_adds_to_a_literals_route_but_cannot_redirect_it(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("routes: {vllm-ml-8000: {upstream: 'http://elsewhere', conditions: {gpu: H100}}}")
    env = InjectedPod(with_env(OPENAI_BASE_URL=VLLM), "--config-map", "routes").env("tokentach")
    route = load_config(config, env).routes["vllm-ml-8000"]
    assert (str(route.upstream), route.settings.conditions) == ("http://vllm.ml.svc:8000", {"gpu": "H100"})


def test_flags_reach_init_containers_only_by_name_and_literals_always():
    init = [container("wait"), container("warm", env={"OPENAI_BASE_URL": VLLM})]
    objects = [pod(container(), container("logs"), initContainers=init)]
    names = ["wait", "warm", "app", "logs"]

    def routed(*flags):
        result = InjectedPod(objects, "--provider", "anthropic", *flags)
        return [name for name in names if SIDECAR in str(result.env(name))]

    assert routed() == ["warm", "app", "logs"]
    assert routed("--container", "wait", "--container", "app") == ["wait", "app"]


def test_only_workloads_with_something_to_route_or_chosen_ones_change():
    objects = [pod(name="redis"), *with_env(OPENAI_BASE_URL=VLLM)]
    assert injected(objects).count("restartPolicy: Always") == 1
    assert injected(objects, "--route", f"vllm={VLLM}").count("restartPolicy: Always") == 1
    assert "Pod/redis: unchanged" in run_inject(objects).stderr
    assert "tokentach" not in injected(objects, "--provider", "gemini", "--workload", "chat").split("---")[0]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--env X=vllm", "there is no route `vllm`"),
        ("--env X=http://vllm:8000", "with a route's name"),
        ("--env X", "no container has this variable"),
        ("--route vllm", "write it like vllm="),
        ("--route vllm=vllm:8000", "is not a URL"),
        ("--route a=http://a --route a=http://b", "given twice"),
        ("--provider opneai", "'openai'"),
        ("--provider openai --provider xai", "both need OPENAI_BASE_URL"),
        ("--container ap", "The manifest has: app."),
        ("--workload caht", "The manifest has: chat."),
        ("--egress-from secret/proxy", "matches nothing"),
        ("--memory 256", "256Mi"),
        ("--memory 1Gi:512Mi", "no more than the limit"),
        ("--cpu 0", "above 0"),
        ("--port 9642", "must differ"),
        ("--otlp-endpoint collector:4318", "http://collector"),
        ("--sidecar-env TOKENTACH_LISTEN=0.0.0.0:1", "use --port"),
    ],
)
def test_a_mistaken_flag_is_explained(flags, expected):
    assert expected in refusal([pod()], *flags.split())


@pytest.mark.parametrize("urls", [f"{VLLM};http://other/v1", FROM_SECRET])
def test_a_list_of_urls_does_not_keep_a_provider_from_its_variable(urls):
    result = InjectedPod(with_env(OPENAI_API_BASE_URLS=urls), "--provider=openai")
    assert {"name": "OPENAI_BASE_URL", "value": f"{SIDECAR}/openai/v1"} in result.spec["containers"][0]["env"]


@pytest.mark.parametrize(
    ("env", "flags", "remedy"),
    [
        ({"ANTHROPIC_API_KEY": FROM_SECRET}, [], "--provider anthropic"),
        ({"MISTRAL_API_KEY": "sk-hunter2"}, [], "--env VAR=mistral"),
        ({"ANTHROPIC_API_KEY": FROM_SECRET}, ["--provider=anthropic"], None),
        ({"ANTHROPIC_API_KEY": FROM_SECRET}, ["--env=CLAUDE_URL=anthropic"], None),
        ({"ANTHROPIC_API_KEY": FROM_SECRET, "ANTHROPIC_API_URL": "https://gateway"}, [], None),
        ({"OPENAI_API_KEY": FROM_SECRET}, [], None),
    ],
)
def test_a_key_for_a_provider_that_is_not_routed_is_pointed_out(env, flags, remedy):
    report = InjectedPod(with_env(OPENAI_BASE_URL=VLLM, **env), *flags).report
    assert f"is not routed. To measure it: {remedy}" in report if remedy else "note" not in report
    assert "hunter2" not in report
