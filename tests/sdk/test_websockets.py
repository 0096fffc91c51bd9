"""The official Python clients use WebSockets through the proxy, with and without compression."""

import asyncio
from time import perf_counter

import pytest

from tests.support.process import running_proxy
from tests.support.websocket_provider import assert_measured, listener_certificate, running_websocket_provider


@pytest.fixture(scope="module")
def providers():
    with (
        running_websocket_provider(compression=False) as plain,
        running_websocket_provider(compression=True) as deflate,
    ):
        yield {"plain": plain, "deflate": deflate}


@pytest.fixture(scope="module")
def secure_proxy(providers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    tls, authority = listener_certificate(folder)
    routes = {name: {"upstream": provider.url} for name, provider in providers.items()}
    with running_proxy(folder, config={"routes": routes, "tls": tls}) as proxy:
        yield proxy, authority


@pytest.fixture(params=["plain", "deflate"])
def check(request, providers, secure_proxy, monkeypatch):
    proxy, authority = secure_proxy
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{proxy.url}/{request.param}/v1")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"{proxy.url}/{request.param}")
    earlier = len(proxy.records())

    def check(dialect, heard):
        assert providers[request.param].compressed[-1] == (request.param == "deflate")
        assert_measured(proxy.records(earlier + 3)[earlier:], dialect, heard)

    return check


def hear(connection, ask, delta, end):
    asked_at, words = perf_counter(), []
    ask()
    for event in connection:
        if event.type == delta:
            words.append((event.delta, perf_counter() - asked_at))
        elif event.type == end:
            break
    return "".join(word for word, _ in words), words[0][1]


def test_openai_responses(check):
    import openai

    client = openai.OpenAI(api_key="key")
    with client.responses.connect(websocket_connection_options={"compression": "deflate"}) as connection:

        def ask():
            connection.response.create(model="m", input="Tell me of the sea")

        heard = [hear(connection, ask, "response.output_text.delta", "response.completed") for _ in range(2)]
    check("openai-responses", heard)


def test_openai_realtime(check):
    import openai

    client = openai.OpenAI(api_key="key")
    with client.realtime.connect(
        model="m", websocket_connection_options={"compression": "deflate"}
    ) as connection:
        assert connection.recv().type == "session.created"
        types = ("response.output_audio_transcript.delta", "response.done")
        heard = [hear(connection, connection.response.create, *types) for _ in range(2)]
    check("openai-realtime", heard)


def test_gemini_live(check):
    from google import genai

    async def hear_turn(session):
        asked_at, words = perf_counter(), []
        await session.send_client_content(turns={"role": "user", "parts": [{"text": "Tell me of the sea"}]})
        async for message in session.receive():
            if transcription := message.server_content.output_transcription:
                words.append((transcription.text, perf_counter() - asked_at))
        return "".join(word for word, _ in words), words[0][1]

    async def talk():
        async with genai.Client(api_key="key").aio.live.connect(model="m") as session:
            return [await hear_turn(session) for _ in range(2)]

    check("gemini-live", asyncio.run(talk()))
