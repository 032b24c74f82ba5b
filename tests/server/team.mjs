// npm's AG-UI client is blocked, is handed over, and approves a call two levels down. It prints its transcript.
import { HttpAgent } from "@ag-ui/client";

const client = new HttpAgent({ url: `${process.argv[2]}/ag-ui`, threadId: "s" });
for (const content of ["A fraud", "Mine is 4111", "transfer_to_refunds", "clerk/bank/pay"]) {
  client.addMessage({ id: crypto.randomUUID(), role: "user", content });
  await client.runAgent();
}
const [{ id }] = client.pendingInterrupts;
await client.runAgent({ resume: [{ interruptId: id, status: "resolved", payload: { approved: true } }] });
console.log(JSON.stringify(client.messages));
