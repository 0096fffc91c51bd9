"""The official Node clients use WebSockets through the proxy, with and without compression."""

from pathlib import Path

import pytest

from tests.support import node
from tests.support.process import running_proxy
from tests.support.websocket_provider import assert_measured, listener_certificate, running_websocket_provider

SCRIPT = Path(__file__).with_name("scripts") / "websockets.mjs"


@pytest.mark.parametrize("compression", [False, True])
@pytest.mark.parametrize("dialect", ["openai-responses", "openai-realtime", "gemini-live"])
def test_each_response_is_measured(tmp_path, dialect, compression):
    packages = node.installed("official", node.OFFICIAL)
    tls, authority = listener_certificate(tmp_path)
    with running_websocket_provider(compression=compression) as provider:
        config = {"routes": {"up": {"upstream": provider.url}}}
        # Only this client turns an `http://` base URL into `wss://`.
        config |= {"tls": tls} if dialect == "openai-realtime" else {}
        with running_proxy(tmp_path, config=config) as proxy:
            env = {"OPENAI_API_KEY": "key", "GEMINI_API_KEY": "key", "NODE_EXTRA_CA_CERTS": authority}
            env |= {"OPENAI_BASE_URL": f"{proxy.url}/up/v1", "GOOGLE_GEMINI_BASE_URL": f"{proxy.url}/up"}
            heard = node.run(packages, SCRIPT, dialect, env=env)
            assert provider.compressed == [compression]
            assert_measured(proxy.records(3), dialect, heard)
