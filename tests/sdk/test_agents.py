"""Agent loops on the official Python clients, two at once with the same prompts, through the real proxy."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent_provider import AgentProvider, responses_reply
from tests.support.process import running_proxy
from tests.support.task_list import conversations, tasks_in
from tests.support.upstream import Upstream
from tests.support.websocket_provider import running_websocket_provider

QUESTIONS = ("Where is my order?", "And the other one?")


def look(what: str) -> str:
    """Looks something up."""
    return f"Found {what}."


def gemini_agent(url, name):
    from google import genai

    client = genai.Client(api_key="key", http_options={"base_url": url, "headers": {"x-agent": name}})
    chat = client.chats.create(model="m", config={"tools": [look], "system_instruction": "Help."})
    for question in QUESTIONS:
        list(chat.send_message_stream(question))


def ollama_agent(url, name):
    import ollama

    client, messages = ollama.Client(url, headers={"x-agent": name}), []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        while (reply := client.chat("m", messages, tools=[look]).message).tool_calls:
            messages += [reply, {"role": "tool", "content": look(**reply.tool_calls[0].function.arguments)}]
        messages.append(reply)


def bedrock_agent(url, name):
    import boto3

    session = boto3.Session("AKIDEXAMPLE", "dummy-secret", region_name="us-east-1")
    client, messages = session.client("bedrock-runtime", endpoint_url=url), []
    client.meta.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("x-agent", name)
    )
    for question in QUESTIONS:
        messages.append({"role": "user", "content": [{"text": question}]})
        while True:
            messages.append(client.converse(modelId="m", messages=messages)["output"]["message"])
            if not (use := messages[-1]["content"][-1].get("toolUse")):
                break
            result = {"toolUseId": use["toolUseId"], "content": [{"text": look(**use["input"])}]}
            messages.append({"role": "user", "content": [{"toolResult": result}]})


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with Upstream() as upstream, running_websocket_provider(compression=False) as sockets:
        upstream.script = AgentProvider()
        config = {"routes": dict.fromkeys(("gemini", "ollama", "bedrock"), upstream.route)}
        config["routes"]["sockets"] = {"upstream": sockets.url}
        with running_proxy(tmp_path_factory.mktemp("proxy"), config=config) as proxy:
            yield proxy, sockets


@pytest.mark.parametrize("agent", [gemini_agent, ollama_agent, bedrock_agent])
def test_two_agents_are_two_conversations_of_two_tasks(agent, servers):
    proxy, route = servers[0], agent.__name__.removesuffix("_agent")
    names = [f"{route}-a", f"{route}-b"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(agent, [f"{proxy.url}/{route}"] * 2, names))
    proxy.records(12, route=route)

    found = conversations(tasks_in(proxy.log_path, "--route", route))
    assert found == [f"{n}0 {n}1 {n}2 | {n}3 {n}4 {n}5" for n in names]


def test_responses_over_a_websocket(servers):
    import openai

    def provide(connection):
        for turn, _ in enumerate(connection):
            response = responses_reply("Well.", turn < 2 and {"what": "it"})
            connection.send(json.dumps({"type": "response.created", "response": {"id": response["id"]}}))
            connection.send(json.dumps({"type": "response.completed", "response": response}))

    proxy, sockets = servers
    sockets.handler = provide
    client = openai.OpenAI(api_key="key", base_url=f"{proxy.url}/sockets/v1")
    sent = {"input": QUESTIONS[0]}
    with client.responses.connect(extra_headers={"session-id": "s1"}) as connection:
        for instructions in ("Help.", "Help.", "Help. It is 14:21."):
            connection.response.create(model="m", instructions=instructions, **sent)
            response = next(event.response for event in connection if event.type == "response.completed")
            call_id = getattr(response.output[-1], "call_id", None)
            result = {"type": "function_call_output", "call_id": call_id, "output": "Found."}
            sent = {"previous_response_id": response.id, "input": [result]}
    proxy.records(3, route="sockets", operation="chat")

    [task] = tasks_in(proxy.log_path, "--route", "sockets")
    assert [call["cache_break"] for call in task["calls"]] == [None, None, "system"]
    assert (task["session_id"], task["ending"]) == ("s1", "answer")
