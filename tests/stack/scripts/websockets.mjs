// Asks for two responses on one WebSocket, in the protocol that the argument names.
// Prints each response's text, and the seconds until its first word.
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";
import { OpenAIRealtimeWS } from "openai/realtime/ws";
import { ResponsesWS } from "openai/resources/responses/ws";

let onWord, onEnd;

const protocols = {
  async "openai-responses"() {
    const connection = new ResponsesWS(new OpenAI(), { perMessageDeflate: true });
    connection.on("response.output_text.delta", (event) => onWord(event.delta));
    connection.on("response.completed", () => onEnd());
    return [connection, () => connection.send({ type: "response.create", model: "m", input: "Hello" })];
  },
  async "openai-realtime"() {
    const connection = new OpenAIRealtimeWS({ model: "m", options: { perMessageDeflate: true } });
    connection.on("response.output_audio_transcript.delta", (event) => onWord(event.delta));
    connection.on("response.done", () => onEnd());
    await connection.emitted("session.created");
    return [connection, () => connection.send({ type: "response.create" })];
  },
  async "gemini-live"() {
    const onmessage = ({ serverContent }) => {
      if (serverContent?.outputTranscription) onWord(serverContent.outputTranscription.text);
      if (serverContent?.turnComplete) onEnd();
    };
    const session = await new GoogleGenAI({}).live.connect({ model: "m", callbacks: { onmessage } });
    return [session, () => session.sendClientContent({ turns: "Hello" })];
  },
};

const [connection, ask] = await protocols[process.argv[2]]();
const heard = [];
while (heard.length < 2) {
  const askedAt = performance.now();
  let text = "", waited;
  onWord = (word) => {
    waited ??= (performance.now() - askedAt) / 1000;
    text += word;
  };
  await new Promise((resolve) => {
    onEnd = resolve;
    ask();
  });
  heard.push([text, waited]);
}
connection.close();
console.log(JSON.stringify(heard));
