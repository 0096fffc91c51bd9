"""The pod's egress proxy and certificates keep working."""

import urllib.request

import pytest
from yarl import URL

from tests.support.pods import InjectedPod, container, pod, refusal
from tokentach.config.egress import egress_proxy

OPENAI = "--env", "OPENAI_BASE_URL=openai"
PROXY = "http://proxy.corp:3128"
SETTINGS = {"https_proxy": PROXY, "HTTP_PROXY": PROXY, "NO_PROXY": ".svc", "PASSWORD": "hunter2"}


def proxy_for(env, scheme, host):
    """The proxy that Python's standard library picks in this environment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.environ", env)
        proxies = urllib.request.getproxies_environment()
    return (
        None
        if urllib.request.proxy_bypass_environment(host, proxies)
        else proxies.get(scheme, proxies.get("all"))
    )


def from_key(key):
    return {"secretKeyRef": {"name": "egress", "key": key}}


CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "egress"}, "data": SETTINGS}
ENV_FROM = [{"configMapRef": {"name": "egress"}}]
WAYS_TO_SET = {
    "literally": ([pod(container(env=SETTINGS))], []),
    "for all schemes": ([pod(container(env={"all_proxy": PROXY, "NO_PROXY": ".svc"}))], []),
    "from keys": ([pod(container(env={key: from_key(key) for key in SETTINGS}))], []),
    "from a source in the file": ([CONFIG_MAP, pod(container(envFrom=ENV_FROM))], []),
    "extended": ([CONFIG_MAP, pod(container(env={"NO_PROXY": "$(NO_PROXY),a"}, envFrom=ENV_FROM))], []),
    "from a source elsewhere": ([pod(container(envFrom=ENV_FROM))], ["--egress-from", "configmap/egress"]),
    "half from elsewhere": (
        [pod(container(env={"HTTP_PROXY": PROXY}, envFrom=ENV_FROM))],
        ["--egress-from", "ConfigMap/egress"],
    ),
}


@pytest.mark.parametrize(("objects", "flags"), WAYS_TO_SET.values(), ids=WAYS_TO_SET)
def test_the_sidecar_leaves_as_the_application_did_and_loopback_is_exempt(objects, flags):
    result = InjectedPod(objects, *OPENAI, *flags, sources={"egress": SETTINGS})
    app, sidecar = result.env(), result.env("tokentach")
    expected = {
        "https://llm.example.com": PROXY,
        "http://llm.example.com": PROXY,
        "http://vllm.ml.svc:8000": None,
        "http://127.0.0.1:8642": None,
    }
    for url, proxy in expected.items():
        assert proxy_for(app, *url.split("://")) == proxy
        assert egress_proxy(URL(url), sidecar) == (proxy and URL(proxy))
    assert "PASSWORD" not in sidecar


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"NO_PROXY": "127.0.0.1,localhost", "no_proxy": "127.0.0.1,localhost"}),
        ({"no_proxy": "localhost, .svc,"}, {"no_proxy": "localhost, .svc,127.0.0.1"}),
        ({"NO_PROXY": "*"}, {"NO_PROXY": "*"}),
    ],
)
def test_exemptions_are_extended_not_replaced(before, after):
    env = InjectedPod([pod(container(env={"HTTP_PROXY": PROXY} | before))], *OPENAI).env()
    assert {name: value for name, value in env.items() if name.upper() == "NO_PROXY"} == after


def test_without_a_proxy_nothing_is_added():
    result = InjectedPod([pod(container(env={"HTTPS_PROXY": ""}))], *OPENAI)
    assert "no_proxy" not in result.env()
    assert "HTTPS_PROXY" not in result.env("tokentach")


@pytest.mark.parametrize(
    ("neighbour", "stays_direct"),
    [
        ({"HTTP_PROXY": PROXY}, False),
        ({"http_proxy": from_key("HTTP_PROXY"), "no_proxy": from_key("NO_PROXY")}, False),
        ({"ALL_PROXY": PROXY}, False),
        ({"HTTP_PROXY": PROXY, "no_proxy": ".svc"}, True),
        ({"HTTPS_PROXY": PROXY}, True),
    ],
)
def test_a_container_without_a_proxy_is_not_sent_through_its_neighbours(neighbour, stays_direct):
    direct = container(env={"OPENAI_BASE_URL": "http://vllm.ml.svc/v1"})
    objects = [pod(direct, container("b", env=neighbour | {"ANTHROPIC_BASE_URL": "https://llm.example"}))]
    if stays_direct:
        assert egress_proxy(URL("http://vllm.ml.svc"), InjectedPod(objects).env("tokentach")) is None
    else:
        assert "container app reaches http://vllm.ml.svc/v1 directly" in refusal(objects)


def test_a_container_that_only_a_flag_reaches_gets_a_note_about_the_proxy():
    result = InjectedPod([pod(container(env={"HTTPS_PROXY": PROXY}), container("logs"))], *OPENAI)
    assert "logs: calls to OPENAI_BASE_URL now pass the pod's egress proxy" in result.report


def test_a_source_that_cannot_be_seen_is_pointed_out():
    assert "--egress-from configmap/egress" in InjectedPod([pod(container(envFrom=ENV_FROM))], *OPENAI).report


@pytest.mark.parametrize(
    ("env", "first", "second", "proxy"),
    [
        ({}, {}, {}, None),
        ({}, {"HTTPS_PROXY": PROXY}, {"PASSWORD": "hunter2"}, PROXY),
        ({}, {}, {"all_proxy": PROXY}, PROXY),
        ({}, {"HTTPS_PROXY": "http://overridden"}, {"HTTPS_PROXY": PROXY}, PROXY),
        ({}, {"HTTPS_PROXY": PROXY}, {"NO_PROXY": ".example.com"}, None),
        ({"HTTPS_PROXY": ""}, {"HTTPS_PROXY": PROXY}, {}, None),
        ({"HTTPS_PROXY": PROXY}, {"NO_PROXY": ".example.com"}, {}, None),
    ],
)
def test_a_proxy_in_sources_that_cannot_be_seen_is_not_bypassed(env, first, second, proxy):
    app = container(env=env, envFrom=[*ENV_FROM, {"secretRef": {"name": "second"}}])
    sidecar = InjectedPod([pod(app)], *OPENAI, sources={"egress": first, "second": second}).env("tokentach")
    assert egress_proxy(URL("https://llm.example.com"), sidecar) == (proxy and URL(proxy))
    assert "hunter2" not in sidecar.values()


def test_variables_that_the_proxy_url_refers_to_come_along():
    url = "http://me:$(PASSWORD)@proxy.corp"
    app = container(env={"PASSWORD": from_key("PASSWORD"), "ALL_PROXY": url})
    sidecar = InjectedPod([pod(app)], *OPENAI, sources={"egress": SETTINGS}).env("tokentach")
    assert egress_proxy(URL("https://llm.example.com"), sidecar) == URL("http://me:hunter2@proxy.corp")
    assert "--egress-from" in refusal([pod(container(env={"HTTPS_PROXY": url}, envFrom=ENV_FROM))], *OPENAI)


def test_settings_that_the_sidecar_cannot_follow_are_refused():
    assert "SOCKS" in refusal([pod(container(env={"ALL_PROXY": "socks5://proxy.corp"}))], *OPENAI)
    two = pod(container(env={"HTTPS_PROXY": PROXY}), container("b", env={"HTTPS_PROXY": "http://other"}))
    assert "--container" in refusal([two], *OPENAI)


@pytest.mark.parametrize(
    ("mount", "bundle"),
    [
        ({"mountPath": "/etc/ssl/certs/"}, "/etc/tokentach-ca/corp.pem"),
        ({"mountPath": "/etc/ssl/certs/corp.pem", "subPath": "ca.crt"}, "/etc/tokentach-ca"),
    ],
)
def test_a_mounted_ca_bundle_is_shared_with_the_sidecar(mount, bundle):
    mount = {"name": "ca"} | mount
    app = container(env={"NODE_EXTRA_CA_CERTS": "/etc/ssl/certs/corp.pem"}, volumeMounts=[mount])
    result = InjectedPod([pod(app, volumes=[{"name": "ca", "configMap": {"name": "ca"}}])], *OPENAI)
    assert result.env("tokentach")["SSL_CERT_FILE"] == bundle
    assert result.sidecar["volumeMounts"] == [mount | {"mountPath": "/etc/tokentach-ca", "readOnly": True}]


@pytest.mark.parametrize("path", ["/in-the-image/ca.pem", "/filled-later/ca.pem", "/by-variable/ca.pem"])
def test_a_ca_bundle_out_of_reach_is_pointed_out(path):
    mounts = [
        {"name": "ca", "mountPath": "/filled-later"},
        {"name": "all", "mountPath": "/by-variable", "subPathExpr": "$(STAGE)"},
    ]
    volumes = [{"name": "ca", "emptyDir": {}}, {"name": "all", "configMap": {"name": "all"}}]
    app = container(env={"SSL_CERT_FILE": path}, volumeMounts=mounts)
    result = InjectedPod([pod(app, volumes=volumes)], *OPENAI)
    assert "`ca_file`" in result.report
    assert "SSL_CERT_FILE" not in result.env("tokentach")
