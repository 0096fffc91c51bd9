"""Runs two like agents of the OpenAI Agents SDK at once, for two questions each. Takes a URL and a mode."""

import asyncio
import itertools
import sys

import agents
from openai import AsyncOpenAI

url, mode = sys.argv[1:]


@agents.function_tool
def look(what: str) -> str:
    return f"Found {what}."


async def converse(name):
    client = AsyncOpenAI(api_key="key", base_url=url, default_headers={"x-agent": name})
    model = (agents.OpenAIChatCompletionsModel if mode == "chat" else agents.OpenAIResponsesModel)(
        "m", client
    )
    clock = itertools.count()

    def instructions(context, agent):
        return f"Help. It is {next(clock) // 4 if name == 'b' else 0} o'clock."

    agent = agents.Agent(name="helper", model=model, tools=[look], instructions=instructions)
    stored = mode == "stored"
    first = await agents.Runner.run(agent, "Where is my order?", auto_previous_response_id=stored)
    question = [{"role": "user", "content": "And the other one?"}]
    if stored:
        await agents.Runner.run(agent, question, previous_response_id=first.last_response_id)
    else:
        await agents.Runner.run(agent, first.to_input_list() + question)


async def main():
    agents.set_tracing_disabled(True)
    await asyncio.gather(converse("a"), converse("b"))


asyncio.run(main())
