"""OpenTelemetry's variables: what each turns on, and that no value stops the start."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokentach.config.otlp import read_otlp


def read(**variables):
    """Names may leave out OTEL_EXPORTER_OTLP_."""
    full = {
        (name if "OTEL_" in name or "PROXY" in name else f"OTEL_EXPORTER_OTLP_{name}"): value
        for name, value in variables.items()
    }
    return read_otlp(full)


def traces(**variables):
    return read(**{"ENDPOINT": "http://collector:4318"} | variables).traces


@pytest.mark.parametrize(
    ("variables", "signals"),
    [
        ({}, ""),
        ({"ENDPOINT": "http://c"}, "traces"),
        ({"ENDPOINT": "http://c", "OTEL_METRICS_EXPORTER": "OTLP"}, "traces metrics"),
        ({"ENDPOINT": "http://c", "OTEL_METRICS_EXPORTER": "prometheus, otlp"}, "traces metrics"),
        ({"ENDPOINT": "http://c", "OTEL_LOGS_EXPORTER": "otlp", "OTEL_TRACES_EXPORTER": "None"}, "logs"),
        ({"METRICS_ENDPOINT": "http://c"}, "metrics"),
        ({"METRICS_ENDPOINT": "http://c", "OTEL_METRICS_EXPORTER": "none"}, ""),
        ({"OTEL_METRICS_EXPORTER": "otlp"}, "metrics"),
        ({"LOGS_ENDPOINT": "http://c"}, "logs"),
        ({"ENDPOINT": "http://c", "OTEL_METRICS_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "TRUE"}, ""),
    ],
)
def test_which_signals_are_on(variables, signals):
    otlp = read(**variables)
    assert [name for name in ("traces", "metrics", "logs") if getattr(otlp, name)] == signals.split()
    assert not otlp.warnings


@pytest.mark.parametrize(
    ("variables", "endpoint"),
    [
        ({"ENDPOINT": "https://me:secret@c/otlp/?key=secret"}, "https://c/otlp/v1/traces"),
        ({"TRACES_ENDPOINT": "http://own:1/spans"}, "http://own:1/spans"),
        ({"PROTOCOL": "GRPC"}, "http://collector:4318"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "c:4317"}, "https://c:4317"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "[::1]:4317", "INSECURE": "true"}, "http://[::1]:4317"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "https://c:4317", "INSECURE": "true"}, "https://c:4317"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "http://c:4317", "INSECURE": "false"}, "http://c:4317"),
        ({"PROTOCOL": "grpc", "ENDPOINT": "unix:///run/otel.sock"}, "unix:///run/otel.sock"),
    ],
)
def test_endpoints(variables, endpoint):
    assert traces(**variables).destination.endpoint == endpoint


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("", 10), ("10000", 10), ("100", 0.1), ("99", 99), ("0.5", 0.5), ("-1", 10), ("5s", 10)],
)
def test_the_timeout_is_in_milliseconds_unless_it_is_under_100(text, seconds):
    assert traces(TIMEOUT=text).destination.timeout_s == seconds


def test_a_signals_own_variable_beats_the_shared_one():
    destination = traces(
        HEADERS="a=1", TRACES_HEADERS="Api-Key=b%20c==, d = e", COMPRESSION="GZip"
    ).destination
    assert (destination.headers, destination.compression) == ({"api-key": "b c==", "d": "e"}, "gzip")


@pytest.mark.parametrize("headers", ["Authorization: Bearer secret", "a b=secret", "a=secret%0D%0Ab: c"])
def test_a_bad_header_is_left_out_and_never_quoted(headers):
    otlp = read(ENDPOINT="http://c", HEADERS=f"good=1,{headers}")
    assert {name: value for name, value in otlp.traces.destination.headers.items() if value} == {"good": "1"}
    assert otlp.warnings == ("An entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out.",)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_proxy_is_found_as_a_routes_is_and_never_bypassed(protocol):
    def proxy(**variables):
        found = traces(PROTOCOL=protocol, **variables)
        return found.destination.proxy and found.destination.proxy.host if found else "off"

    assert proxy(ALL_PROXY="http://all:1") == "all"
    assert proxy(ALL_PROXY="http://all:1", HTTP_PROXY="http://own:1") == "own"
    assert proxy(ALL_PROXY="socks5://all:1", NO_PROXY="collector") is None
    assert proxy(ALL_PROXY="socks5://all:1") == "off"
    assert proxy(ALL_PROXY="https://all:1") == ("off" if protocol == "grpc" else "all")


class Recording(dict):
    """An environment that notes which names are asked for."""

    def get(self, name, default=None):
        ASKED.add(name)
        return super().get(name, default)


ASKED = set()
ALL_ON = {
    "OTEL_EXPORTER_OTLP_ENDPOINT": "http://c",
    "OTEL_METRICS_EXPORTER": "otlp",
    "OTEL_LOGS_EXPORTER": "otlp",
}
read_otlp(Recording(ALL_ON))
read_otlp(Recording(ALL_ON | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}))
ODD = st.sampled_from(
    ["nan", "inf", "-1", "1e99", "http://", "http://[", "http://c:x", "grpc", "\udcff", "%", ","]
)


@given(st.dictionaries(st.sampled_from(sorted(ASKED)), ODD | st.text(), max_size=30))
def test_no_value_of_any_variable_raises_or_is_dropped_in_silence(variables):
    otlp = read_otlp(ALL_ON | variables)
    has_endpoint = (ALL_ON | variables)["OTEL_EXPORTER_OTLP_ENDPOINT"].strip()
    assert otlp.traces or otlp.warnings or not has_endpoint
