// What the cards of approvals and questions share: their frame, and sending a decision.

import { h } from "../lib/dom.js";
import { discard, drafted } from "../lib/drafts.js";
import { dateTime } from "../lib/format.js";
import { decisive, errorBox } from "../lib/widgets.js";

/** `yes` is a button's label, its route, and a function that gives the body. `no` is a label and its verb. */
export function waitingCard(branch, call, { title, awaits, content, decidable, yes, no }) {
  const about = {
    "aria-label": `Reason for ${no.doing}`,
    placeholder: `Reason to ${no.label.toLowerCase()}`,
  };
  const reason = drafted(h("input", about), branch.id, call.id, "reason");
  const error = errorBox();
  const send = (route, body) => () => error.attempt(async () => decide(branch, call, route, await body()));
  const actions = h(
    "div.actions",
    reason,
    decisive(
      no.label,
      send("deny", () => ({ reason: reason.value.trim() || null })),
    ),
    decisive(yes.label, send(yes.route, yes.body), { kind: "primary" }),
  );
  return h(
    "div.approval",
    { role: "group", tabindex: -1, "aria-label": `${title} of ${call.tool}` },
    h(
      "p",
      h("code", [...call.via, call.tool].join(" › ")),
      ` awaits ${awaits}`,
      call.expires && h("span.muted", ` until ${dateTime(call.expires)}`),
    ),
    content,
    error,
    decidable && actions,
  );
}

/** The server replies only when the next turn has ended. Let go of the connection once the call is decided. */
async function decide(branch, call, route, body) {
  const decided = new AbortController();
  const { signal } = decided;
  const check = () =>
    branch.live && !branch.state.pending.some(({ id }) => id === call.id) && decided.abort();
  branch.addEventListener("change", check, { signal });
  try {
    const path = `/approvals/${encodeURIComponent(call.id)}/${route}`;
    await branch.write("POST", path, { by: "inspector", ...body }, { signal });
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    decided.abort();
  }
  discard(branch.id, call.id);
}
