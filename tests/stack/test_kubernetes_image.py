"""The image, started with exactly what `inject`, the chart and the webhook wrote."""

import asyncio
import json
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

from tests.support.cluster import running_cluster
from tests.support.gated import TOKENS, gated_provider
from tests.support.image import built_image
from tests.support.local_pod import tls_secret
from tests.support.pods import InjectedPod, container, environment, pod
from tests.support.process import fetch, free_port, wait_for
from tests.support.webhook import LABEL, RESTRICTED, InstalledWebhook

APPLICATION = """
import openai
messages = [{"role": "user", "content": "hello"}]
for chunk in openai.OpenAI(max_retries=0).chat.completions.create(model="m", messages=messages, stream=True):
    print(chunk.choices[0].delta.content or "", end="")
"""
# What a Service named tokentach adds to every container of its namespace.
SERVICE_LINKS = {"TOKENTACH_PORT": "tcp://127.0.0.1:8642", "TOKENTACH_SERVICE_HOST": "127.0.0.1"}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    with built_image(tmp_path_factory.mktemp("image")) as image:
        yield image


def output_of(command):
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    return result.stdout


def passes(image, sidecar, probe):
    command = image.command(sidecar[probe]["exec"]["command"], {"POD_IP": "127.0.0.1"}, entrypoint=[])
    return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).returncode == 0


@contextmanager
def running_sidecar(image, sidecar, env, folder, volumes):
    """Waits for the startup probe, as the kubelet does. Yields buildah's process and the proxy's."""
    assert "command" not in sidecar
    command = image.command(sidecar["args"], SERVICE_LINKS | env, volumes)
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)

    def started():
        assert process.poll() is None, (folder / "stderr").read_text()
        return "Metrics" in (folder / "stderr").read_text() and passes(image, sidecar, "startupProbe")

    try:
        wait_for(started, 60, "the startup probe")
        yield process, process.children(recursive=True)[-1]
    finally:
        if process.poll() is None:
            for each in [*process.children(recursive=True), process]:
                each.kill()
            process.wait()


async def test_the_injected_sidecar_measures_a_stream_from_an_sdk(image, tmp_path):
    config = tmp_path / "config"
    config.mkdir(mode=0o755)
    async with gated_provider() as provider:
        provider.gate.set()
        (config / "config.yaml").write_text(
            f"builtin_routes: false\nroutes: {{mock: {{upstream: '{provider.url}', region: lab}}}}"
        )
        # The egress proxy is a closed port, so the stream arrives only if both containers exempt loopback.
        env = {"OPENAI_BASE_URL": f"{provider.url}/team/v1", "HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}
        app = container(env=env, envFrom=[{"secretRef": {"name": "keys"}}])
        flags = [f"--port={free_port()}", f"--admin-port={free_port()}"]
        flags += [f"--route=mock={provider.url}", "--config-map=routes"]
        injected = InjectedPod([pod(app)], *flags, sources={"keys": {"OPENAI_API_KEY": "dummy"}})
        [mount] = injected.sidecar["volumeMounts"]

        env, volumes = injected.env("tokentach"), {config: mount["mountPath"]}
        with running_sidecar(image, injected.sidecar, env, tmp_path, volumes) as (buildah, proxy):
            assert passes(image, injected.sidecar, "livenessProbe")
            assert proxy.uids().real == 65532
            sdk = [sys.executable, "-c", APPLICATION]
            answer = await asyncio.to_thread(subprocess.check_output, sdk, env=injected.env(), text=True)
            assert answer == " hello" * TOKENS
            assert provider.paths == ["/team/v1/chat/completions"]

            scrape_url = "http://127.0.0.1:{prometheus.io/port}{prometheus.io/path}"
            for key, value in injected.metadata["annotations"].items():
                scrape_url = scrape_url.replace(f"{{{key}}}", value)
            wait_for(lambda: "tokentach_time_to_first_token_seconds_count{" in fetch(scrape_url))
            proxy.terminate()
            assert buildah.wait(40) == 0

    [record] = map(json.loads, (tmp_path / "stdout").read_text().splitlines())
    assert (record["route"], record["region"], record["outcome"]) == ("mock", "lab", "ok")
    assert record["ttft_s"] > 0
    # The provider sent no usage, so this count is the baked-in vocabulary's: " hello" is one token.
    assert (record["output_tokens"], record["output_estimated"]) == (TOKENS, True)
    assert "vocabulary" not in (tmp_path / "stderr").read_text()


async def test_a_pod_that_the_webhook_admits_measures_a_stream_at_the_url_in_its_secret(image, tmp_path):
    def from_secret(key):
        return {"secretKeyRef": {"name": "llm", "key": key}}

    env = {
        "OPENAI_BASE_URL": from_secret("url"),
        "OPENAI_API_KEY": from_secret("key"),
        "LLM": from_secret("other"),
    }
    annotations = {"tokentach/env": "LLM", "tokentach/tls-secret": "tls"}
    annotations["tokentach/sidecar-env"] = "TOKENTACH_METRICS_FINAL_SCRAPE_SECONDS=0"  # nothing scrapes it
    annotations |= {f"tokentach/{name}": str(free_port()) for name in ("port", "admin-port")}
    original = pod(
        container(env=env, securityContext=RESTRICTED), metadata={"labels": LABEL, "annotations": annotations}
    )
    with running_cluster(tmp_path) as cluster:
        installed = InstalledWebhook(cluster)
        with installed.replica(tmp_path / "webhook", image):
            wait_for(installed.injects, 60, "the webhook")
            spec = installed.create(original)[0]["spec"]
    (sidecar, trust), [app] = spec["initContainers"], spec["containers"]
    secret, bundles = tmp_path / "secret", tmp_path / "bundles"
    for folder in (secret, bundles):
        folder.mkdir()
        folder.chmod(0o777)
    for name, text in tls_secret().items():
        (secret / name).write_text(text)
    volumes = {secret: "/etc/tokentach-tls"}
    output_of(image.command(trust["args"], {}, volumes, writable={bundles: "/etc/tokentach-trust"}))
    assert (bundles / "public.pem").read_text().count("BEGIN CERTIFICATE") > 1

    async with gated_provider() as provider:
        provider.gate.set()
        sources = {"llm": {"url": f"{provider.url}/team/v1\n", "key": "sk-dummy", "other": "not a URL"}}
        assert "sk-dummy" not in environment(sidecar, sources).values()
        env = {
            k: v.replace("/etc/tokentach-trust", str(bundles)) for k, v in environment(app, sources).items()
        }
        with running_sidecar(image, sidecar, environment(sidecar, sources), tmp_path, volumes) as (
            buildah,
            proxy,
        ):
            sdk = [sys.executable, "-c", APPLICATION]
            assert (
                await asyncio.to_thread(subprocess.check_output, sdk, env=env, text=True) == " hello" * TOKENS
            )
            trusted = ssl.create_default_context(cafile=env["SSL_CERT_FILE"])
            with pytest.raises(urllib.error.HTTPError) as failure:
                urllib.request.build_opener(
                    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusted)
                ).open(f"{env['LLM']}/chat/completions", b"{}")
            assert (failure.value.code, b"is not a URL" in failure.value.read()) == (502, True)
            assert provider.paths == ["/team/v1/chat/completions"]
            proxy.terminate()
            assert buildah.wait(40) == 0

    record, failed = map(json.loads, (tmp_path / "stdout").read_text().splitlines())
    assert (record["route"], record["outcome"], record["output_tokens"]) == ("llm-url", "ok", TOKENS)
    assert (record["workload"], record["namespace"], record["instance"]) == ("chat", "shop", "chat-1")
    assert (failed["route"], failed["status"]) == ("llm-other", 502)


def test_the_image_needs_no_root_and_nowhere_to_write(image):
    assert image.config["User"] == "65532:65532"
    search = (
        "find / -xdev -writable ! -type l ! -path '/dev*' ! -path '/proc*' ! -path '/sys*' 2>&-; echo done"
    )
    assert output_of(image.command([search], entrypoint=["sh", "-c"])) == "done\n"


def test_the_image_has_what_the_proxy_needs_and_not_what_only_report_does(image):
    script = """
import botocore.auth, grpc, importlib.util, tokentach.cli.demo, uvloop
print([name for name in ("matplotlib", "numpy", "PIL") if importlib.util.find_spec(name)])
"""
    assert output_of(image.command(["-c", script], entrypoint=["python"])) == "[]\n"
    assert "inject" in output_of(image.command(["--help"]))
    assert (image.config["Entrypoint"], image.config["Cmd"]) == (["tokentach"], ["serve"])
