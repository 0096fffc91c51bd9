"""Settings are layered as documented, and a mistake is named."""

import re
from pathlib import Path

import msgspec
import pytest
from yarl import URL

from tokentach.cli.banner import describe_addresses, describe_routes
from tokentach.config import schema
from tokentach.config.egress import egress_proxy
from tokentach.config.load import load_config
from tokentach.config.schema import Objectives
from tokentach.errors import UserError

EXAMPLE = """\
routes:
  azure-east: {upstream: "https://acme.openai.azure.com/", region: eastus}
  vllm:
    upstream: http://vllm.ml.svc:8000
    conditions: {gpu: H100, cuda: 12.10, built: 2024-10-21, spot: no}
    objectives: {ttft_seconds: 3}
objectives: {output_tps: 1e1}
models:
  slow-thinker: {objectives: {ttft_seconds: 30}}
tokenizer: off
"""


@pytest.fixture
def load(tmp_path):
    def load(text="", flags=(), **environment):
        path = tmp_path / "tokentach.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environment, flags)

    return load


def test_routes_are_added_to_the_built_in_ones_with_values_as_typed(load):
    config = load(EXAMPLE)
    azure, vllm = config.routes["azure-east"], config.routes["vllm"]
    assert (len(config.routes), config.settings.tokenizer) == (13, False)
    assert (azure.provider, azure.region, azure.base_path, vllm.provider) == (
        "azure.ai.openai",
        "eastus",
        "",
        "vllm",
    )
    assert vllm.settings.conditions == {"gpu": "H100", "cuda": "12.10", "built": "2024-10-21", "spot": "no"}


def test_objectives_come_from_the_model_then_the_route_then_the_top(load):
    config = load(EXAMPLE)
    assert config.objectives(config.routes["openai"], "m") == Objectives(None, 10)
    assert config.objectives(config.routes["vllm"], None) == Objectives(3, 10)
    assert config.objectives(config.routes["vllm"], "slow-thinker") == Objectives(30, 10)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    assert load(EXAMPLE.replace("\n", "\r\n").encode(encoding)) == load(EXAMPLE)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "routes:\nlimits:\n"])
def test_an_empty_file_gives_the_defaults(load, text):
    config = load(text)
    assert (str(config.listen), str(config.admin_listen), len(config.routes)) == (
        "127.0.0.1:8642",
        "127.0.0.1:9642",
        11,
    )


def test_anchors_and_merges(load):
    config = load("routes:\n  a: &a {upstream: 'http://a', region: x}\n  b: {<<: *a, upstream: 'http://b'}")
    assert (config.routes["b"].region, config.routes["b"].upstream.host) == ("x", "b")


def test_flags_beat_variables_which_beat_the_file(load):
    config = load(
        "listen: a:1\nadmin_listen: a:2\ninstance: file\nlimits: {max_in_flight: 7, drain_seconds: 8}\n"
        + EXAMPLE,
        [(("listen",), "flag:1", "--listen")],
        TOKENTACH_LISTEN="variable:1",
        TOKENTACH_ADMIN_LISTEN="[10.0.0.1]:2",
        TOKENTACH_LIMITS_DRAIN_SECONDS="9",
        TOKENTACH_ROUTES='{"vllm": {"upstream": "http://other"}}',
        TOKENTACH_PORT="tcp://10.0.0.1:8642",
    )
    assert (str(config.listen), str(config.admin_listen), config.instance) == ("flag:1", "10.0.0.1:2", "file")
    assert (config.settings.limits.max_in_flight, config.settings.limits.drain_seconds) == (7, 9)
    assert (config.routes["vllm"].upstream.host, config.routes["vllm"].settings.conditions["gpu"]) == (
        "other",
        "H100",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rotues: {}", r": rotues: unknown key \(did you mean routes\?\); expected one of listen,"),
        (
            "routes: {a: {upstream: 'http://a', regoin: x}}",
            r": routes\.a\.regoin: unknown key \(did you mean region",
        ),
        (
            "routes:\n  a: {upstream: 'http://a'}\n  a: {}",
            ", line 3: duplicate key 'a', first given on line 2",
        ),
        ("routes: [a]", ": routes: expected a mapping"),
        ("routes: {a: 'http://a'}", r": routes\.a: expected a mapping of keys to values, such as \{upstream"),
        ("routes: {a: {region: x}}", r": routes\.a\.upstream: missing"),
        (
            "routes: {a: {upstream: 'vllm:8000'}}",
            r": routes\.a\.upstream: expected a URL that starts with the scheme",
        ),
        ("routes: {a: {upstream: 'http://a:port'}}", r": routes\.a\.upstream: expected a URL such as"),
        ("routes: {a/b: {upstream: 'http://a'}}", r": routes\.a/b: expected a name"),
        (
            "routes: {a: {upstream: 'https://a', ca_file: absent.pem}}",
            r": routes\.a\.ca_file: .*No such file",
        ),
        ("routes: {a: {upstream: 'https://a', aws_sign: true}}", r": routes\.a\.region: missing"),
        ("routes: {a: {upstream: \u201chttp://a\u201d}}", r": routes\.a\.upstream: expected plain quotes"),
        ("upstream: 'http://'", ": upstream: expected a URL such as"),
        (
            "objectives: {ttft_seconds: 500ms}",
            r": objectives\.ttft_seconds: expected a number above 0, got '500ms'",
        ),
        ("objectives: {ttft_seconds: nan}", r": objectives\.ttft_seconds: expected a number above 0"),
        ("prices: {m: {input: -1}}", r": prices\.m\.input: expected a number, 0 or more"),
        ("prices: {m: {input: 0,15}}", r": prices\.m\.15: unknown key"),
        ("limits: {max_in_flight: 2.5}", r": limits\.max_in_flight: expected a whole number"),
        ("tokenizer: maybe", ": tokenizer: expected true or false"),
        ("listen: 8642", ": listen: expected HOST:PORT"),
        ("admin_listen: 127.0.0.1:8642", ": admin_listen: expected another address"),
        ("metrics: {time_buckets: [2, 1]}", r": metrics\.time_buckets: expected numbers in rising order"),
        ("builtin_routes: false", ": builtin_routes: expected `routes` or `upstream`"),
        ("tls: {cert_file: absent.pem}", ": tls: expected `cert_file`"),
        ("routes:\n\ta: 1", ", line 2: .*indent with spaces"),
        ("listen:\u00a0a\nroutes: {}", ", line 2: .*no-break space"),
        ("upstream: http://a..b", ": upstream: expected a URL such as"),
        ("tokenizer: !!bool maybe", ": tokenizer: expected true or false"),
        ("limits: {drain_seconds: !!timestamp x}", r": limits\.drain_seconds: expected a number"),
        ("request_log: on", ": request_log: expected a file, '-' for standard output, or off"),
        ("request_log: -", ", line 1: .*needs quotes"),
        ("listen: [::1]:8642", ", line 1: .*needs quotes"),
        ("routes: {default: {region: x}}", r": routes\.default\.upstream: missing"),
        ("- a", ": expected a mapping"),
        (b"instance: caf\xe9", ": expected text in UTF-8"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_was_expected(load, text, message):
    with pytest.raises(UserError, match=r"tokentach\.yaml" + message):
        load(text)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TOKENTACH_LIMITS_DRAIN_SECONDS", "soon"),
        ("TOKENTACH_ROUTES", "{a"),
        ("HTTPS_PROXY", "socks5://egress"),
    ],
)
def test_a_mistake_in_a_variable_names_it(load, variable, value):
    with pytest.raises(UserError, match=f"^{variable}"):
        load(EXAMPLE, **{variable: value})


@pytest.mark.parametrize(
    "text", ["upstream: https://me:hunter2@a", "upstream: a?key=hunter2", "upstream: 'hunter2"]
)
def test_a_message_never_quotes_a_secret(load, text):
    with pytest.raises(UserError) as error:
        load(text)
    assert "hunter2" not in str(error.value)


def test_tracing_is_off_until_there_is_an_endpoint(load):
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector:4318"}
    assert load().otlp.traces is None
    assert load(**endpoint).otlp.traces.destination.protocol == "http/protobuf"
    assert (
        load(**endpoint, OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="grpc").otlp.traces.destination.protocol == "grpc"
    )
    assert load(**endpoint, OTEL_SDK_DISABLED="true").otlp.traces is None


@pytest.mark.parametrize(
    ("no_proxy", "upstream", "direct"),
    [
        ("*", "https://a.example", True),
        (".example", "https://a.example", True),
        ("other, A.example", "https://a.example", True),
        ("a.example", "https://ba.example", False),
        ("a.example:8443", "https://a.example", False),
        ("a.example:8443", "https://a.example:8443", True),
        ("10.0.0.0/8", "https://10.2.3.4", True),
        ("10.0.0.0/8", "https://11.2.3.4", False),
        ("::1", "https://[::1]", True),
        ("", "http://a.example", True),
    ],
)
def test_no_proxy(no_proxy, upstream, direct):
    proxy = egress_proxy(URL(upstream), {"https_proxy": "egress:3128", "NO_PROXY": no_proxy})
    assert proxy == (None if direct else URL("http://egress:3128"))


def test_each_route_gets_the_line_its_sdk_needs(load):
    config = load(EXAMPLE, TOKENTACH_ROUTES="{based: {upstream: 'http://a/v1'}}")
    lines = describe_routes(config, config.listen)
    for line in (
        "OPENAI_BASE_URL=http://127.0.0.1:8642/openai/v1 ",
        "ANTHROPIC_BASE_URL=http://127.0.0.1:8642/anthropic ",
        "AZURE_OPENAI_ENDPOINT=http://127.0.0.1:8642/azure-east ",
        "OPENAI_BASE_URL=http://127.0.0.1:8642/vllm/v1 ",
        "OPENAI_BASE_URL=http://127.0.0.1:8642/based ",
    ):
        assert line in lines


@pytest.mark.parametrize(
    ("name", "upstream", "variable", "ending"),
    [
        ("gemini", "http://gateway", "GOOGLE_GEMINI_BASE_URL", ""),
        ("a", "https://generativelanguage.googleapis.com/v1beta/openai/", "OPENAI_BASE_URL", ""),
        ("a", "https://api.groq.com/openai/v1", "OPENAI_BASE_URL", ""),
        ("a", "https://api.groq.com/openai", "OPENAI_BASE_URL", "/v1"),
        ("a", "https://acme.openai.azure.com/openai/v1", "OPENAI_BASE_URL", ""),
        ("a", "https://api.deepseek.com/anthropic", "ANTHROPIC_BASE_URL", ""),
        ("a", "https://openrouter.ai/api", "OPENAI_BASE_URL", "/v1"),
        ("a", "https://openrouter.ai/api/v1", "OPENAI_BASE_URL", ""),
    ],
)
def test_the_line_follows_a_routes_name_and_base_path(load, name, upstream, variable, ending):
    config = load(f"routes: {{{name}: {{upstream: '{upstream}'}}}}")
    assert f"{variable}=http://127.0.0.1:8642/{name}{ending} " in describe_routes(config, config.listen)


def test_the_addresses_show_an_open_traffic_port_and_no_secret(load):
    config = load(
        "listen: 0.0.0.0:1", OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="https://me:hunter2@a/v1?key=hunter2"
    )
    text = describe_addresses(config, config.listen, config.admin_listen)
    assert "on every interface: 0.0.0.0:1" in text
    assert "Traces   https://a/v1 (http/protobuf)" in text


def test_the_default_route_takes_options_without_repeating_its_upstream(load):
    config = load("routes: {default: {region: here}}", [(("upstream",), "http://a", "--upstream")])
    assert (config.routes["default"].region, config.routes["default"].upstream) == ("here", URL("http://a"))


@pytest.mark.parametrize("word", ["off", "OFF", "false", "no"])
def test_every_word_for_off_turns_the_request_log_off(load, word):
    assert load(f"request_log: {word}").settings.request_log == "off"


def test_an_upstream_never_hides_a_route_from_a_stronger_source(load):
    with pytest.raises(UserError, match=r"\.ya?ml: upstream: expected none beside the route b"):
        load("upstream: http://a", TOKENTACH_ROUTES="{b: {upstream: 'http://b'}}")
    with pytest.raises(UserError, match="TOKENTACH_UPSTREAM: upstream: expected none beside the route b"):
        load("", [(("routes", "b", "upstream"), "http://b", "--route")], TOKENTACH_UPSTREAM="http://a")
    assert list(load(EXAMPLE, TOKENTACH_UPSTREAM="http://a").routes) == ["default"]
    assert (
        load("upstream: http://a", TOKENTACH_ROUTES="{default: {region: x}}").routes["default"].region == "x"
    )


def test_the_configuration_page_names_every_key():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    named = {word for code in re.findall(r"`([^`\n]+)`", page) for word in re.findall(r"\w+", code)}
    sections = (each for each in vars(schema).values() if isinstance(each, type(msgspec.Struct)))
    assert {key for section in sections for key in section.__struct_fields__} - named == set()
