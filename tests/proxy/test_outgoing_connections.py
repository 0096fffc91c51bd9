"""Routes, exporters, AWS's credentials and the vocabulary's download find their proxy and trust alike."""

import asyncio
import os
import ssl
import subprocess

import pytest

from tests.support.process import run_tokentach
from tests.support.upstream import Upstream, call
from tokentach.config.otlp import read_otlp
from tokentach.errors import UserError
from tokentach.export.otel.exporter import Exporter
from tokentach.kubernetes.webhook.generated_certificate import GeneratedCertificate
from tokentach.observe.vocabulary import download

STS_REPLY = b"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>FROMSTS</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey><SessionToken>dummy</SessionToken>
<Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


@pytest.fixture
def egress():
    with Upstream() as server:
        yield server


def test_routes_and_aws_credentials_follow_all_proxy(start_proxy, upstream, egress, tmp_path):
    egress.script = lambda served: served.reply(STS_REPLY)
    (tmp_path / "token").write_text("dummy")
    env = {
        "ALL_PROXY": egress.url,
        "AWS_ACCESS_KEY_ID": "",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ENDPOINT_URL_STS": f"{upstream.url}/sts",
        "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/example",
        "AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token",
    }
    caller = start_proxy(routes={"up": upstream.route | {"aws_sign": True, "region": "us-east-1"}}, env=env)
    assert call(caller.proxy.port, "/up/model/m/converse", b"{}").status == 200
    asked_for = [line.split()[1] for line in egress.request_lines]
    assert asked_for == [f"{upstream.url}/sts", f"{upstream.url}/model/m/converse"]
    assert "FROMSTS" in egress.last.headers["authorization"]
    assert upstream.connections == []


def test_the_vocabularys_download_follows_all_proxy(upstream, egress, monkeypatch):
    monkeypatch.setattr(os, "environ", {"ALL_PROXY": egress.url})
    download(f"{upstream.url}/words")
    assert (egress.request_lines, upstream.connections) == ([f"GET {upstream.url}/words HTTP/1.1"], [])


@pytest.mark.parametrize(
    ("env", "refused"),
    [
        ({}, True),
        ({"HTTP_PROXY": "http://127.0.0.1:1"}, True),
        ({"HTTPS_PROXY": "http://127.0.0.1:1"}, False),
        ({"NO_PROXY": "127.0.0.0/8"}, False),
    ],
)
def test_a_socks_proxy_is_refused_unless_the_route_does_not_need_it(env, refused):
    socks = "socks5h://user:hidden@127.0.0.1:1"
    result = run_tokentach("check", "--upstream", "https://127.0.0.1:2", all_proxy=socks, **env)
    assert (result.returncode != 0, "ALL_PROXY: tokentach cannot use a SOCKS" in result.stderr) == (
        refused,
    ) * 2
    assert "hidden" not in result.stderr


@pytest.fixture(scope="module")
def homemade(tmp_path_factory):
    """A server whose authority has no key usage. Python 3.13 refuses that by default, and curl does not."""
    folder = tmp_path_factory.mktemp("homemade")
    (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {new_key} -keyout ca.key -out ca.crt -subj /CN=authority",
        f"req {new_key} -keyout tls.key -out tls.csr -subj /CN=server",
        "x509 -req -in tls.csr -CA ca.crt -CAkey ca.key -set_serial 1 -extfile names -out tls.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with Upstream(context) as server:
        server.folder = folder
        yield server


def test_a_homemade_authority_is_trusted_and_names_and_chains_are_still_checked(
    start_proxy, homemade, tls_upstream
):
    own = {"ca_file": str(homemade.folder / "ca.crt")}
    routes = {
        "own": homemade.route | own,
        "system": homemade.route,
        "misnamed": {"upstream": f"https://localhost:{homemade.port}"} | own,
        "stranger": tls_upstream.route | own,
    }
    caller = start_proxy(routes=routes, env={"SSL_CERT_FILE": own["ca_file"]})
    assert [caller.call(route).status for route in routes] == [200, 200, 502, 502]


def test_an_egress_proxy_may_have_a_homemade_authority(start_proxy, upstream, homemade):
    caller = start_proxy(env={"HTTP_PROXY": homemade.url, "SSL_CERT_FILE": homemade.folder / "ca.crt"})
    assert (caller.call().status, upstream.connections) == (200, [])


def test_the_webhook_reaches_an_api_server_with_a_homemade_authority(homemade):
    homemade.script = lambda served: served.reply(status=404)
    (homemade.folder / "token").write_text("dummy")
    server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(homemade.port)}
    with pytest.raises(UserError, match="status 404"):
        asyncio.run(GeneratedCertificate("tokentach", "webhook.example", homemade.folder, server).refresh())


@pytest.mark.parametrize(("host", "lost"), [("127.0.0.1", 0), ("localhost", 1)])
def test_a_collector_may_have_a_homemade_authority_but_not_another_name(homemade, host, lost):
    homemade.script = lambda served: served.reply()
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"https://{host}:{homemade.port}",
        "OTEL_EXPORTER_OTLP_CERTIFICATE": str(homemade.folder / "ca.crt"),
        "OTEL_EXPORTER_OTLP_TIMEOUT": "500" if lost else "10000",
    }
    assert Exporter(read_otlp(variables).traces.destination).send([], 1) == lost
