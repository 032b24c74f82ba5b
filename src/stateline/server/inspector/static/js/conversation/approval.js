// A call that awaits a decision.

import { secrets } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { parseObject, pretty, same } from "../lib/json.js";
import { button, codeBox, errorBox } from "../lib/widgets.js";

/** `drafts` keeps edited arguments by call, since a look at another version makes the card anew. */
export function approval(branch, call, decidable, drafts) {
  const text = (decidable && drafts.get(call.id)) || pretty(call.arguments);
  const editor = codeBox(text, {
    "aria-label": "Arguments",
    rows: Math.min(text.split("\n").length, 5),
    readonly: !decidable || (!secrets.revealed && text.includes(secrets.mask)), // Or the mask is sent.
  });
  editor.addEventListener("input", () => drafts.set(call.id, editor.value));
  const reason = h("input", { "aria-label": "Reason for denying", placeholder: "Reason to deny" });
  const error = errorBox();
  const decide = (verb, body) =>
    branch.write("POST", `/approvals/${encodeURIComponent(call.id)}/${verb}`, { by: "inspector", ...body });

  const deny = () => error.attempt(() => decide("deny", { reason: reason.value.trim() || null }));
  const approve = () =>
    error.attempt(() => {
      const edited = parseObject(editor.value, "The arguments’ text");
      return decide("approve", { arguments: same(edited, call.arguments) ? null : edited });
    });

  return h(
    "div.approval",
    { role: "group", "aria-label": `Approval of ${call.tool}` },
    h(
      "p",
      h("code", call.tool),
      " awaits approval",
      call.expires && h("span.muted", ` until ${dateTime(call.expires)}`),
    ),
    editor,
    error,
    decidable &&
      h("div.actions", reason, button("Deny", deny), button("Approve", approve, { kind: "primary" })),
  );
}
