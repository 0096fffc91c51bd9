// Runs two like agents at once, for two questions each. Takes a URL and the API to use.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";

const [baseURL, api] = process.argv.slice(2);
const look = tool({
  inputSchema: jsonSchema({ type: "object", properties: { what: { type: "string" } } }),
  execute: async ({ what }) => `Found ${what}.`,
});

async function converse(name) {
  const settings = { baseURL, apiKey: "key", headers: { "x-agent": name } };
  const model = api === "anthropic" ? createAnthropic(settings)("m") : createOpenAI(settings).responses("m");
  const providerOptions = { openai: { store: api === "references" } };
  const messages = [];
  let calls = 0;
  const prepareStep = () => ({ instructions: `Help. It is ${name === "b" && calls++ >= 4 ? 1 : 0} o'clock.` });
  for (const content of ["Where is my order?", "And the other one?"]) {
    messages.push({ role: "user", content });
    const options = { model, messages, tools: { look }, maxOutputTokens: 64, providerOptions, prepareStep };
    const result = await generateText({ ...options, stopWhen: stepCountIs(5) });
    messages.push(...result.responseMessages);
  }
}

await Promise.all(["a", "b"].map(converse));
console.log("null");
