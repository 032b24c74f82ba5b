// A conversation through npm's AG-UI client. It prints what the client holds after each run.
import { HttpAgent } from "@ag-ui/client";

const url = process.argv[2];
const open = () => new HttpAgent({ url: `${url}/ag-ui`, threadId: "s" });
const report = (client) => console.log(JSON.stringify({ state: client.state, messages: client.messages }));
const say = async (client, content) => {
  client.addMessage({ id: crypto.randomUUID(), role: "user", content });
  await client.runAgent();
  report(client);
};

const client = open();
await say(client, "/add pen");

const stale = open();
await stale.runAgent();
await say(client, "/add ink");

client.setState({ ...client.state, cart: ["ink"] });
await say(client, "/refund pen");
const [{ id }] = client.pendingInterrupts;
await client.runAgent({ resume: [{ interruptId: id, status: "resolved", payload: { approved: true } }] });
report(client);

stale.setState({ ...stale.state, user: { name: "Ann" } });
await say(stale, "hello");

// Back to an earlier value, with no message between to show that the client is up to date.
for (const name of ["Bo", "Ann"]) {
  stale.setState({ ...stale.state, user: { name } });
  await stale.runAgent();
}
report(stale);
