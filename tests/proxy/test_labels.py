"""The user's labels and a provider's rate limits, from the wire to every exporter."""

from tests.support.spans import SpanReceiver, attributes
from tests.support.streams import CHAT, chat, chat_end, chat_request
from tests.support.upstream import SSE, call

LABELS = {"feature": {"header": "X-Feature"}, "team": {"baggage": "team"}, "version": {"value": "v2"}}
LIMITS = {"X-RateLimit-Limit-Tokens": "30000", "X-RateLimit-Remaining-Tokens": "150"}


def test_labels_and_rate_limits_reach_the_record_the_span_and_the_metrics(start_proxy, upstream):
    upstream.script = lambda served: served.stream([chat("Hello"), chat_end(1)], headers=SSE | LIMITS)
    sent = {
        "x-feature": 'sum "it" \\up',
        "baggage": "user=7,team=R%26D",
        "amz-sdk-request": "attempt=2; max=3",
    }
    labels = {"feature": 'sum "it" \\up', "team": "R&D", "version": "v2"}
    with SpanReceiver() as collector:
        proxy = start_proxy(labels=LABELS, env=collector.env).proxy
        call(proxy.port, f"/up{CHAT}", chat_request("m"), headers=sent)
        [span] = collector.spans(1)
    assert sent.items() <= upstream.last.headers.items()
    record = proxy.record()
    assert (record["labels"], record["rate_limit_remaining"], record["retry"]) == (
        labels,
        {"tokens": 0.005},
        True,
    )
    assert {name: attributes(span)[f"tokentach.labels.{name}"] for name in labels} == labels
    for metric in ("requests_total", "output_tokens_total", "time_to_first_token_seconds_count"):
        assert proxy.metric(metric, model="m", **labels) == proxy.metric(metric) == 1
    assert proxy.metric("rate_limit_remaining_ratio", route="up", model="m", limit="tokens") == 0.005


def test_a_stated_cost_and_the_routes_backend_header_reach_the_record(start_proxy, upstream):
    reply = chat("Hello", finish="stop", usage={"cost": 0.25})
    upstream.script = lambda served: served.stream([reply], headers=SSE | {"X-Pod": "10.0.0.7:8000"})
    caller = start_proxy(routes={"pods": {"upstream": upstream.url, "backend_header": "X-Pod"}})
    caller.call("pods")
    assert (caller.record()["cost"], caller.record()["backend"]) == (0.25, "10.0.0.7:8000")
