// npm's AG-UI client runs two front-end tools, and then answers a question. It prints its transcript.
import { HttpAgent } from "@ag-ui/client";

const client = new HttpAgent({ url: `${process.argv[2]}/ag-ui`, threadId: "s", headers: { "X-User": "ann" } });
const parameters = { type: "object", properties: { text: { type: "string" } } };
const tools = [{ name: "paint", description: "Colour the page.", parameters }];
const handlers = { paint: ({ text }) => `painted ${text}` };

async function run(options) {
  let ids = [];
  await client.runAgent(
    { tools, ...options },
    { onRunFinishedEvent: ({ pendingToolCallIds }) => void (ids = pendingToolCallIds ?? []) },
  );
  const calls = client.messages.flatMap((message) => message.toolCalls ?? []);
  for (const toolCallId of ids) {
    const call = calls.find(({ id }) => id === toolCallId).function;
    const content = handlers[call.name](JSON.parse(call.arguments));
    client.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content });
  }
  if (ids.length) await run();
}

for (const content of ["paint:red paint:blue", "paint:green", "seat:"]) {
  client.addMessage({ id: crypto.randomUUID(), role: "user", content });
  await run();
}
const [{ id, responseSchema }] = client.pendingInterrupts;
await run({ resume: [{ interruptId: id, status: "resolved", payload: responseSchema.enum[1] }] });
console.log(JSON.stringify(client.messages));
