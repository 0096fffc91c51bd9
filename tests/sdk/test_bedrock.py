"""A signature covers the host and the path, which the proxy changes. So a route signs again."""

import json
import os
from contextlib import closing
from urllib.parse import quote

import pytest

from tests.sdk.answer import (
    ANSWER,
    CACHED_TOKENS,
    MESSAGES,
    QUESTION,
    assert_has,
    assert_streamed,
    assert_whole,
)
from tests.sdk.aws import REGION, signed_by
from tests.sdk.replies import bedrock as replies
from tests.support.process import running_proxy
from tests.support.upstream import call

PROXYS_KEYS = ("AKIDPROXY", "dummy-proxy-secret", "dummy/proxy+session==")
APPLICATIONS_KEYS = ("AKIDAPPLICATION", "dummy-application-secret", "dummy-application-session")
MODEL = "eu.anthropic.claude-sea-v1:0"
ARN = f"arn:aws:bedrock:{REGION}::foundation-model/anthropic.claude-sea-v1:0"
CONVERSATION = [{"role": "user", "content": [{"text": QUESTION}]}]
INVOCATION = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 64, "messages": MESSAGES})
ANSWERED = {"dialect": "bedrock", "region": REGION, "cached_input_tokens": CACHED_TOKENS}

either_model = pytest.mark.parametrize("model", [MODEL, ARN], ids=["id", "arn"])


def as_variables(keys):
    return dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), keys, strict=False))


def routes_to(provider):
    signing = {"upstream": provider.url, "aws_sign": True, "region": REGION}
    based = signing | {"upstream": f"{provider.url}/gateway"}
    return {"bedrock": signing, "based": based, "unsigned": {"upstream": provider.url}}


@pytest.fixture(scope="session")
def proxy(provider, tmp_path_factory):
    folder, config = tmp_path_factory.mktemp("signing"), {"routes": routes_to(provider)}
    with running_proxy(folder, config=config, env=as_variables(PROXYS_KEYS)) as proxy:
        yield proxy


@pytest.fixture
def connect(monkeypatch):
    import boto3

    def connect(url):
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", url)
        return closing(boto3.Session(*APPLICATIONS_KEYS, region_name=REGION).client("bedrock-runtime"))

    return connect


@pytest.fixture
def client(connect, proxy):
    with connect(f"{proxy.url}/bedrock") as client:
        yield client


def converse(client, model=MODEL):
    return client.converse(modelId=model, messages=CONVERSATION)["output"]["message"]["content"][0]["text"]


def converse_stream(client, provider, model=MODEL):
    events = client.converse_stream(modelId=model, messages=CONVERSATION)["stream"]
    return provider.hear(
        event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event
    )


def test_the_check_accepts_boto3s_own_signature(connect, provider):
    provider.will_send(replies.converse(), gate=signed_by(*APPLICATIONS_KEYS))
    with connect(provider.url) as client:
        assert converse(client, ARN) == ANSWER


def test_a_route_that_does_not_sign_breaks_the_signature(connect, proxy, provider, record):
    provider.will_send(gate=signed_by(*APPLICATIONS_KEYS))
    with (
        connect(f"{proxy.url}/unsigned") as client,
        pytest.raises(client.exceptions.ClientError, match="signature does not match"),
    ):
        converse(client)
    assert_has(record(), status=403, outcome="http_error", error_type="InvalidSignatureException")


@either_model
def test_converse(client, provider, record, model):
    provider.will_send(replies.converse(), gate=signed_by(*PROXYS_KEYS))
    assert converse(client, model) == ANSWER
    assert provider.request.target == f"/model/{quote(model, safe='')}/converse"
    assert_whole(record(), **ANSWERED, operation="chat", request_model=model, finish_reasons=["end_turn"])


@either_model
def test_converse_stream(client, provider, record, model):
    provider.will_send(replies.converse_stream(), gate=signed_by(*PROXYS_KEYS))
    assert converse_stream(client, provider, model) == ANSWER
    assert_streamed(record(), **ANSWERED, request_model=model, request_id="aws-1")


@either_model
def test_invoke(client, provider, record, model):
    provider.will_send(replies.invoke(), gate=signed_by(*PROXYS_KEYS))
    reply = client.invoke_model(modelId=model, body=INVOCATION, accept="application/json", trace="ENABLED")
    assert json.load(reply["body"])["content"][0]["text"] == ANSWER
    assert provider.request.body == INVOCATION.encode()
    assert provider.request.headers["X-Amzn-Bedrock-Trace"] == "ENABLED"
    assert_whole(record(), **ANSWERED, request_model=model)


@either_model
def test_invoke_stream(client, provider, record, model):
    provider.will_send(replies.invoke_stream(), gate=signed_by(*PROXYS_KEYS))
    chunks = client.invoke_model_with_response_stream(modelId=model, body=INVOCATION)["body"]
    events = (json.loads(chunk["chunk"]["bytes"]) for chunk in chunks)
    assert provider.hear(event.get("delta", {}).get("text") for event in events) == ANSWER
    assert_streamed(record(), **ANSWERED, request_model=model, finish_reasons=["end_turn"])


def test_a_large_body_is_signed_whole(client, provider, record):
    provider.will_send(replies.converse(), gate=signed_by(*PROXYS_KEYS))
    picture = {"image": {"format": "png", "source": {"bytes": bytes(3_000_000)}}}
    reply = client.converse(modelId=MODEL, messages=[{"role": "user", "content": [picture]}])
    assert reply["stopReason"] == "end_turn"
    assert_whole(record())


def test_the_upstreams_base_path_is_signed(connect, proxy, provider, record):
    provider.will_send(replies.converse(), gate=signed_by(*PROXYS_KEYS))
    with connect(f"{proxy.url}/based") as client:
        assert converse(client) == ANSWER
    assert provider.request.target.startswith("/gateway/model/")
    assert_whole(record())


@either_model
def test_anthropics_bedrock_client(proxy, provider, record, monkeypatch, model):
    """Unlike boto3, it leaves the colons in a model id unescaped."""
    import anthropic

    monkeypatch.setenv("ANTHROPIC_BEDROCK_BASE_URL", f"{proxy.url}/bedrock")
    provider.will_send(replies.invoke_stream(), gate=signed_by(*PROXYS_KEYS))
    client = anthropic.AnthropicBedrock(aws_access_key="dummy", aws_secret_key="dummy", aws_region=REGION)
    with client, client.messages.stream(model=model, max_tokens=64, messages=MESSAGES) as stream:
        assert provider.hear(stream.text_stream) == ANSWER
    assert provider.request.target == f"/model/{quote(model, safe=':')}/invoke-with-response-stream"
    assert_streamed(record(), **ANSWERED, request_model=model)


def test_an_exception_in_the_middle_of_a_stream(client, provider, record):
    provider.will_send(replies.throttled_midway(), gate=signed_by(*PROXYS_KEYS))
    with pytest.raises(client.exceptions.ClientError, match="throttlingException"):
        converse_stream(client, provider)
    assert_has(record(), status=200, outcome="provider_error", error_type="throttlingException")


def test_the_applications_session_token_goes_when_the_proxy_has_none(connect, provider, tmp_path):
    lasting_keys = PROXYS_KEYS[:2]
    provider.will_send(replies.converse(), gate=signed_by(*lasting_keys))
    with (
        running_proxy(
            tmp_path, config={"routes": routes_to(provider)}, env=as_variables(lasting_keys)
        ) as proxy,
        connect(f"{proxy.url}/bedrock") as client,
    ):
        assert converse(client) == ANSWER


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        ("list_async_invokes", {}),
        ("get_async_invoke", {"invocationArn": "arn:aws:bedrock:eu-west-3:1:async-invoke/model/x/invoke"}),
        (
            "start_async_invoke",
            {
                "modelId": MODEL,
                "modelInput": {},
                "outputDataConfig": {"s3OutputDataConfig": {"s3Uri": "s3://b"}},
            },
        ),
    ],
)
def test_only_inference_is_signed(client, provider, record, operation, arguments):
    provider.will_send()
    with pytest.raises(client.exceptions.ClientError, match="inference") as refusal:
        getattr(client, operation)(**arguments)
    assert refusal.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403
    assert provider.requests == []
    assert_has(record(), status=403, outcome="refused")


@pytest.mark.parametrize(("source", "status"), [("false", 502), ("sleep 2", 504)], ids=["fails", "hangs"])
def test_a_credential_source_that_gives_nothing(provider, tmp_path, source, status):
    (tmp_path / "aws").write_text(f"[default]\ncredential_process = {source}\n")
    env = as_variables(("", "")) | {
        "AWS_CONFIG_FILE": tmp_path / "aws",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    config = {"routes": routes_to(provider), "limits": {"connect_seconds": 0.3 if status == 504 else 60}}
    provider.will_send()
    with running_proxy(tmp_path, config=config, env=env) as proxy:
        reply = call(proxy.port, f"/bedrock/model/{MODEL}/converse", {"messages": CONVERSATION})
    assert (reply.status, reply.error["type"], provider.requests) == (status, "aws_credentials", [])
