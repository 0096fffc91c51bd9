"""What Bedrock asks of the listener: loopback for a route that signs, TLS for an API key."""

import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
import trustme
import yaml

from tests.sdk.answer import ANSWER, QUESTION, assert_streamed
from tests.sdk.aws import REGION
from tests.sdk.replies import bedrock as replies
from tests.support.process import TOKENTACH, clean_environment, running_proxy


@pytest.mark.parametrize(
    ("listen", "allow_remote", "accepted"),
    [
        ("127.0.0.1:8642", False, True),
        ("0.0.0.0:8642", False, False),
        ("[::]:8642", False, False),
        ("0.0.0.0:8642", True, True),
    ],
)
def test_a_signing_route_is_not_offered_to_the_network_by_accident(tmp_path, listen, allow_remote, accepted):
    route = {"upstream": "http://127.0.0.1:9", "region": REGION, "aws_sign": True}
    routes = {"bedrock": route | {"aws_sign_allow_remote": allow_remote}}
    config = tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump({"listen": listen, "builtin_routes": False, "routes": routes}))
    result = subprocess.run(
        [*TOKENTACH, "check", "--config", config], env=clean_environment(), capture_output=True, text=True
    )
    assert (result.returncode == 0) == accepted, result.stderr
    advice = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME" if accepted else "aws_sign_allow_remote"
    assert advice in result.stdout + result.stderr


def test_a_web_page_and_a_header_that_is_not_text_are_refused_unsigned(provider, tmp_path):
    routes = {"bedrock": {"upstream": provider.url, "region": REGION, "aws_sign": True}}
    with running_proxy(tmp_path, config={"routes": routes}) as proxy:
        for headers, status in (
            ({"Origin": "https://site.example"}, 403),
            ({"X-Amzn-Note": b"caf\xe9"}, 400),
        ):
            with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=20)) as connection:
                connection.request("POST", "/bedrock/model/m/converse", b"{}", headers)
                assert connection.getresponse().status == status
            record = proxy.record(status=status)
            assert (record["outcome"], record["error_type"]) == ("refused", "not_signable")


def test_an_api_key_passes_through_a_tls_listener(provider, tmp_path, monkeypatch):
    import boto3

    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    config = {
        "tls": {"cert_file": str(tmp_path / "cert.pem"), "key_file": str(tmp_path / "key.pem")},
        "routes": {"bedrock": {"upstream": provider.url}},
    }
    provider.will_send(replies.converse_stream())

    with running_proxy(tmp_path, config=config) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", f"{proxy.url}/bedrock")
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-bedrock-key")
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
        client = boto3.Session(region_name=REGION).client("bedrock-runtime")
        messages = [{"role": "user", "content": [{"text": QUESTION}]}]
        events = client.converse_stream(modelId="amazon.nova-sea-v1:0", messages=messages)["stream"]
        deltas = (event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event)
        assert provider.hear(delta["text"] for delta in deltas) == ANSWER
        assert proxy.url.startswith("https://")
        assert provider.request.headers["Authorization"] == "Bearer dummy-bedrock-key"
        assert_streamed(proxy.record(), request_model="amazon.nova-sea-v1:0")
