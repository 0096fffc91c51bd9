"""The image, started with exactly what `inject` wrote."""

import asyncio
import json
import subprocess
import sys
import urllib.error
from contextlib import contextmanager

import psutil
import pytest

from tests.support.gated import TOKENS, gated_provider
from tests.support.image import built_image
from tests.support.pods import InjectedPod, container, pod
from tests.support.process import fetch, free_port, wait_for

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


def passes(probe, sidecar):
    [port] = (each["containerPort"] for each in sidecar["ports"] if each["name"] == probe["httpGet"]["port"])
    try:
        return fetch(f"http://127.0.0.1:{port}{probe['httpGet']['path']}") is not None
    except urllib.error.URLError:
        return False


@contextmanager
def running_sidecar(image, injected, folder, volumes):
    """Waits for the startup probe, as the kubelet does. Yields buildah's process and the proxy's."""
    sidecar = injected.sidecar
    assert "command" not in sidecar
    command = image.command(sidecar["args"], SERVICE_LINKS | injected.env("tokentach"), volumes)
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)

    def started():
        assert process.poll() is None, (folder / "stderr").read_text()
        return passes(sidecar["startupProbe"], sidecar)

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

        with running_sidecar(image, injected, tmp_path, {config: mount["mountPath"]}) as (buildah, proxy):
            assert passes(injected.sidecar["livenessProbe"], injected.sidecar)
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
