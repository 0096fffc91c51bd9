"""A sidecar that is scraped stays up for one more scrape, so that a short Job is counted."""

import subprocess

import aiohttp
import pytest

from tests.support.gated import chat_request, gated_provider
from tests.support.pods import InjectedPod, pod
from tests.support.process import running_proxy, wait_for
from tokentach.config.load import load_config

SETTING = "TOKENTACH_METRICS_FINAL_SCRAPE_SECONDS"


def test_only_a_sidecar_that_is_scraped_waits_and_within_its_share_of_the_grace_period():
    def seconds(*flags):
        env = InjectedPod([pod()], "--provider=openai", *flags).env("tokentach")
        return load_config(None, env).settings.metrics.final_scrape_seconds

    assert seconds() == 28
    assert seconds("--otlp-endpoint=http://otel:4318", "--otlp-metrics") == 0
    assert seconds(f"--sidecar-env={SETTING}=5") == 5


@pytest.mark.parametrize("scraped", ["before", "after", "never"])
async def test_it_exits_once_its_requests_are_scraped_or_the_time_is_up(scraped, tmp_path):
    env = {SETTING: 0.3 if scraped == "never" else 600, "TOKENTACH_TOKENIZER": "false"}
    async with gated_provider() as provider, aiohttp.ClientSession() as client:
        with running_proxy(tmp_path, "--route", f"mock={provider.url}", env=env) as proxy:
            provider.gate.set()
            async with client.post(f"{proxy.url}/mock/v1/chat/completions", json=chat_request("a")) as reply:
                await reply.read()
            proxy.record()
            if scraped == "before":
                proxy.scrape()
            proxy.process.terminate()
            if scraped == "after":
                wait_for(lambda: "for a scrape" in proxy.stderr())
                with pytest.raises(subprocess.TimeoutExpired):
                    proxy.process.wait(0.2)
                assert proxy.metric("requests_total") == 1
            assert proxy.process.wait(30) == 0
