"""`tokentach report` on the log of a real llama.cpp server, driven at light and then at heavy load."""

import json
import math
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.llama import MODEL, running_llama
from tests.support.process import TOKENTACH, clean_environment, running_proxy

WINDOWS_EACH = 3
LIGHT, HEAVY, BURST = 5, 12, 4  # requests in a window; the heavy ones arrive in bursts
TOKENS = 10


def ask(client):
    """Always the same size, so only load can slow it. Returns the seconds it took."""
    started = time.monotonic()
    stream = client.chat.completions.create(
        model=MODEL,
        messages=[{"role": "system", "content": "Talk."}, {"role": "user", "content": "Hi"}],
        max_tokens=TOKENS,
        temperature=0,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True, "cache_prompt": False},
    )
    assert list(stream)[-1].usage.completion_tokens == TOKENS
    return time.monotonic() - started


def drive(client, window):
    """Sends by the clock, whether or not earlier requests have finished."""
    light = [(n + 0.5) / LIGHT for n in range(WINDOWS_EACH * LIGHT)]
    heavy = [WINDOWS_EACH + (n // BURST + 0.5) * BURST / HEAVY for n in range(WINDOWS_EACH * HEAVY)]
    begin = math.ceil(time.time() / window) * window
    with ThreadPoolExecutor(len(heavy)) as pool:
        replies = []
        for position in light + heavy:
            time.sleep(max(begin + position * window - time.time(), 0))
            replies.append(pool.submit(ask, client))
    for reply in replies:
        reply.result()


@pytest.mark.timeout(400)
def test_a_real_server_under_load_is_called_capacity(tmp_path):
    with (
        running_llama(tmp_path / "llama") as upstream,
        openai.OpenAI(base_url=f"{upstream}/v1", api_key="dummy", max_retries=0) as direct,
        running_proxy(tmp_path / "proxy", "--upstream", upstream) as proxy,
        openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="dummy", max_retries=0) as client,
    ):
        # Scaled to this machine, so that the heavy load just fills the server and the light load does not.
        alone = sorted(ask(direct) for _ in range(5))[2]
        window = min(math.ceil(HEAVY * alone), 20)
        drive(client, window)
        proxy.records(WINDOWS_EACH * (LIGHT + HEAVY))

    flags = ["--window", f"{window}s", "--min-requests", "4", "--format", "json"]
    output = subprocess.check_output([*TOKENTACH, "report", proxy.log_path, *flags], env=clean_environment())
    [group] = json.loads(output)["groups"]
    assert (group["route"], group["model"], group["verdict"]) == ("default", MODEL, "capacity"), group
    assert group["busy"]["requests"] > 2 * group["quiet"]["requests"]
    assert group["busy"]["duration_p50_s"] > group["quiet"]["duration_p50_s"]
    print(*group["evidence"], sep="\n")
