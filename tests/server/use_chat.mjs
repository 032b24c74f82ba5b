// The AI SDK's own chat class, which `useChat` wraps, holds a conversation. It prints what it is left with.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import * as ai from "ai";

const [url, latch] = process.argv.slice(2);
const headers = { "X-User": "ann" };
const answered = (chat) =>
  ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
  ai.lastAssistantMessageIsCompleteWithToolCalls(chat);
let requests = 0;

class Chat extends ai.AbstractChat {
  constructor(id, messages = []) {
    const state = {
      status: "ready",
      messages,
      snapshot: structuredClone,
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      replaceMessage: (at, message) => {
        state.messages = state.messages.with(at, structuredClone(message));
        this.onChange?.();
      },
    };
    const counted = (...request) => (requests++, fetch(...request));
    super({
      id,
      state,
      transport: new ai.DefaultChatTransport({ api: `${url}/ai-sdk`, headers, fetch: counted }),
      sendAutomaticallyWhen: answered,
      onData: ({ data }) => (this.memory = data),
      onFinish: () => this.finished?.(),
    });
  }

  // Wait for the request that the chat sends by itself after a decision.
  async after(decide) {
    await new Promise((finished) => ((this.finished = finished), decide()));
    assert.equal(this.error, undefined);
  }

  get parts() {
    return this.lastMessage.parts.filter(({ type }) => type !== "step-start");
  }

  expect(...shown) {
    assert.equal(this.error, undefined);
    assert.deepEqual(this.parts.map((part) => part.text ?? `${part.type} ${part.state}`), shown);
  }
}

const load = async (id) => {
  const messages = await (await fetch(`${url}/ai-sdk/${id}`, { headers })).json();
  return new Chat(id, await ai.validateUIMessages({ messages }));
};

let chat = new Chat("s");
await chat.resumeStream();
await chat.sendMessage({ text: "/add pen" });
chat.expect("tool-add output-available", "Done: added pen");
assert.deepEqual([chat.parts[0].input, chat.memory.cart], [{ text: "pen" }, ["pen"]]);
await chat.regenerate();
chat.expect("tool-add output-available", "Done: added pen");

await chat.sendMessage({ text: "/refund pen" });
chat.expect("tool-refund approval-requested");
await chat.after(() => chat.addToolApprovalResponse({ id: chat.parts[0].approval.id, approved: true }));
chat.expect("tool-refund output-available", "Done: refunded pen");

// The page is reloaded while an approval waits.
await chat.sendMessage({ text: "/refund ink" });
chat = await load("s");
await chat.after(() => chat.addToolApprovalResponse({ id: chat.parts[0].approval.id, approved: false }));
chat.expect("tool-refund output-denied", "Done: The call was denied and not run.");

await chat.sendMessage({ text: "/seat me" });
chat.expect("tool-seat input-available", "Which seat?", "tool-stateline_question input-available");
const { toolCallId, input } = chat.parts[2];
await chat.after(() => chat.addToolOutput({ toolCallId, output: input.schema.enum[1] }));
assert.equal(chat.parts[0].output, "seat aisle");
assert.match(chat.parts[3].text, /seat aisle/);
assert.equal(requests, 9);

await chat.sendMessage({ files: [{ type: "file", mediaType: "video/mp4", url: "data:video/mp4;base64,AAAA" }] });
assert.match(chat.error.message, /must be text, an image/);
await chat.sendMessage({ text: "/add pad" });
const messageId = chat.messages.at(-2).id;
await chat.sendMessage({ text: "/add nib", messageId });
chat.expect("tool-add output-available", "Done: added nib");

// The connection ends in a tool, and the page rejoins the turn.
chat.onChange = () => chat.parts.length && chat.stop();
await chat.sendMessage({ text: `/wait ${latch}` });
chat.onChange = () => writeFileSync(latch, "");
await chat.resumeStream();
chat.expect("tool-wait output-available", "Done: waited");
assert.equal(chat.messages.at(-2).role, "user");

const copy = new Chat("copy", chat.messages);
await copy.sendMessage({ text: "Thanks" });
copy.expect("You said Thanks");
console.log(JSON.stringify(copy.memory));
