// CopilotKit's core runs a tool and an approval, asks for suggestions, and has an attachment refused.
import assert from "node:assert/strict";
import { HttpAgent } from "@ag-ui/client";

const [url] = process.argv.slice(2);
const send = globalThis.fetch;
globalThis.fetch = (to, options) => (String(to).startsWith(url) ? send(to, options) : process.exit(9));
const { CopilotKitCore } = await import("@copilotkit/core");

const agent = new HttpAgent({ agentId: "default", url: `${url}/ag-ui`, threadId: "s" });
const core = new CopilotKitCore({ agents__unsafe_dev_only: { default: agent }, headers: { "X-User": "ann" } });
const errors = [];
core.subscribe({ onError: ({ error }) => void errors.push(error.message) });
const say = (content) => {
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  return core.runAgent({ agent });
};

await say("/add pen");
assert.deepEqual([agent.messages.at(-1).content, agent.state.cart], ["Done: added pen", ["pen"]]);

await say("/refund pen");
const [{ id, toolCallId }] = agent.pendingInterrupts;
// CopilotKit's `useInterrupt` also puts the decision in the transcript, as the call's result.
agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: '{"approved":true}' });
await core.runAgent({ agent, resume: [{ interruptId: id, status: "resolved", payload: { approved: true } }] });
assert.deepEqual([agent.messages.at(-1).content, errors], ["Done: refunded pen", []]);

const config = core.addSuggestionsConfig({ instructions: "Be brief." });
await new Promise((onSuggestionsFinishedLoading) => {
  core.subscribe({ onSuggestionsFinishedLoading });
  core.reloadSuggestions("default");
});
console.log(JSON.stringify(core.getSuggestions("default").suggestions.map(({ title }) => title)));
core.removeSuggestionsConfig(config);

console.error = () => {}; // The client logs the refusal.
await say([{ type: "video", source: { type: "data", value: "AAAA", mimeType: "video/mp4" } }]);
assert.match(errors[0], /must be text, an image/);
await say("Thanks");
assert.equal(agent.messages.at(-1).content, "You said Thanks");
