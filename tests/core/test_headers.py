"""Labels, retries and rate limits: from the configuration and the headers to the record."""

import pytest

from tokentach.config.labels import RESERVED_NAMES
from tokentach.config.load import load_config
from tokentach.errors import UserError
from tokentach.export.metrics import Metrics
from tokentach.export.metrics.catalogue import BUILD_INFO, COST, COST_REQUESTS, METRICS
from tokentach.observe.headers import HeaderReader
from tokentach.record import Record
from tokentach.wire.rate_limits import remaining_shares


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "config.yaml", {}).settings

    return load


@pytest.fixture
def read(load):
    labels = "{feature: {header: X-Feature}, team: {baggage: team}, version: {value: 2.10}}"
    reader = HeaderReader(load(f"labels: {labels}"))

    def read(headers):
        record = Record(time="", outcome="ok")
        reader.read_request(record, headers)
        return record

    return read


@pytest.mark.parametrize(
    ("headers", "labels"),
    [
        ({"x-other": "a", "baggage": "user=b"}, {}),
        ({"x-feature": " résumé "}, {"feature": "résumé"}),
        ({"x-feature": "", "baggage": "team="}, {}),
        ({"x-feature": "x" * 100_000}, {"feature": "x" * 128}),
        ({"x-feature": "caf\udce9"}, {"feature": "caf\ufffd"}),
        ({"baggage": "myteam=a, team = R%26D=1 ;ttl=5,Team=b"}, {"team": "R&D=1"}),
        ({"baggage": "a=1;team=no,team=one%0Atwo%ff"}, {"team": "one\ufffdtwo\ufffd"}),
    ],
)
def test_label_values(read, headers, labels):
    assert read(headers).labels == labels | {"version": "2.10"}


@pytest.mark.parametrize(
    "header",
    [
        *(
            "Authorization",
            "proxy-authorization",
            "Cookie",
            "x-api-key",
            "api-key",
            "apikey",
            "x-goog-api-key",
        ),
        *("x-amz-security-token", "Ocp-Apim-Subscription-Key", "helicone-auth", "cf-access-client-secret"),
        *("x-portkey-virtual-key", "x-amzn-oidc-data", "x-goog-iap-jwt-assertion", "sec-websocket-protocol"),
        *("X-ApiToken", "x-csrftoken", "x-privatekey", "x-licensekey", "x-oauth", "DPoP"),
    ],
)
def test_a_credential_is_refused_as_a_label(load, header):
    with pytest.raises(UserError, match=r"labels\.who\.header: .* looks like a credential"):
        load(f"labels: {{who: {{header: {header}}}}}")


@pytest.mark.parametrize("header", ["x-author", "x-keyword", "x-tokenizer", "x-session-type", "user-agent"])
def test_a_header_that_only_resembles_a_credential_is_allowed(load, header):
    assert load(f"labels: {{who: {{header: {header}}}}}").labels["who"].header == header


@pytest.mark.parametrize(
    ("label", "problem"),
    [
        ("model: {value: a}", "already have a label named model"),
        ("pod: {value: a}", "already have a label named pod"),
        ("cost-center: {value: a}", "expected a name of letters"),
        ("__name__: {value: a}", "expected a name of letters"),
        ("a: {}", "exactly one of"),
        ("a: {header: x-a, value: b}", "exactly one of"),
        ("a: {header: 'x-a: b'}", "no spaces or colons"),
        ("a: {baggage: api_key}", "looks like a credential"),
        ("a: {value: ''}", "expected some text"),
        ("a: {value: b, strip: true}", "no header to strip"),
        ("a: {header: Content-Length, strip: true}", "cannot be stripped"),
    ],
)
def test_a_mistake_in_a_label_is_named(load, label, problem):
    with pytest.raises(UserError, match=rf"labels\.{label.partition(':')[0]}.*{problem}"):
        load(f"labels: {{{label}}}")


def test_a_label_of_our_metrics_is_reserved_or_else_wins_on_its_one_metric(load):
    ours = [(label, metric) for metric in METRICS if metric is not BUILD_INFO for label in metric.labels]
    assert sorted(label for label, _ in ours if label not in RESERVED_NAMES) == ["cause", "part", "priced"]
    settings = load("labels: {priced: {header: x-priced}}")
    metrics = Metrics(settings.metrics, settings.labels)
    for value in ("a", "b"):
        fields = {"operation": "chat", "request_model": "m", "status": 200, "first_byte_s": 1, "cost": 1}
        metrics.add_record(Record(time="", outcome="ok", labels={"priced": value}, **fields))

    def by_label(metric):
        return {series.labels["priced"]: series.value for series in metrics.store.read(metric)}

    assert (by_label(COST), by_label(COST_REQUESTS)) == ({"a": 1, "b": 1}, {"true": 2, "false": 0})


@pytest.mark.parametrize("text", ["\U0001f469\u200d\U0001f4bb", "8\u00a0GPUs", "\u201cnew\u201d", "a\u200cb"])
def test_free_text_is_taken_as_typed(load, text):
    route = f"{{upstream: 'http://a', conditions: {{'{text}': '{text}'}}}}"
    settings = load(f"routes: {{r: {route}}}\nlabels: {{note: {{value: '{text}'}}}}")
    assert (settings.routes["r"].conditions, settings.labels["note"].value) == ({text: text}, text)


def test_free_text_that_no_exporter_could_write_is_refused():
    with pytest.raises(UserError, match="TOKENTACH_INSTANCE"):
        load_config(None, {"TOKENTACH_INSTANCE": "caf\udce9"})


@pytest.mark.parametrize(
    ("headers", "retry"),
    [
        ({}, False),
        ({"x-stainless-retry-count": "0"}, False),
        ({"x-stainless-retry-count": "10"}, True),
        ({"amz-sdk-request": "attempt=1"}, False),
        ({"amz-sdk-request": "attempt=1; max=3"}, False),
        ({"amz-sdk-request": "ttl=20260102T030405Z; attempt=2; max=5"}, True),
        ({"amz-sdk-request": "attempt=10"}, True),
        ({"amz-sdk-request": "attempt=many"}, False),
    ],
)
def test_retries(read, headers, retry):
    assert read(headers).retry is retry


@pytest.mark.parametrize(
    ("form", "name"),
    [
        ("x-ratelimit-{}-tokens", "tokens"),  # OpenAI, Azure, Groq, Together, xAI
        ("x-ratelimit-{}-requests", "requests"),
        ("x-ratelimit-{}", "requests"),  # Together
        ("x-ratelimit-{}-requests-day", "requests_day"),  # Cerebras
        ("x-ratelimit-{}-req-60-second", "requests_minute"),  # Mistral
        ("x-ratelimit-{}-tokens-month", "tokens_month"),
        ("anthropic-ratelimit-input-tokens-{}", "input_tokens"),
        ("anthropic-priority-output-tokens-{}", "priority_output_tokens"),
    ],
)
def test_each_providers_rate_limit_headers(form, name):
    headers = {form.format("remaining"): "137", form.format("limit"): "30000", form.format("reset"): "6m0s"}
    assert remaining_shares(headers) == {name: 137 / 30_000}


@pytest.mark.parametrize(
    ("remaining", "limit", "share"),
    [
        ("0", "10", 0),
        ("10", "10", 1),
        ("33333.333333333336", "100000", pytest.approx(1 / 3)),
        *((*values, None) for values in [("-1", "-1"), ("199", "100"), ("0", "0"), ("5", None), (None, "5")]),
        *((*values, None) for values in [("nan", "5"), ("5", "inf"), ("", "5"), ("5, 5", "9")]),
    ],
)
def test_a_senseless_rate_limit_is_unknown(remaining, limit, share):
    given = {"x-ratelimit-remaining-tokens": remaining, "x-ratelimit-limit-tokens": limit}
    shares = remaining_shares({name: value for name, value in given.items() if value is not None})
    assert shares == (None if share is None else {"tokens": share})
