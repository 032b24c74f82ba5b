// A call that awaits an answer.

import { h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { compact, parse } from "../lib/json.js";
import { button, codeBox, errorBox } from "../lib/widgets.js";

/** Text is sent as it is where the schema asks for text, and wherever it is not JSON. */
function answerOf(text, schema) {
  if (schema.type === "string") return text;
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** `drafts` keeps what was typed, as for an approval. */
export function question(branch, call, decidable, drafts) {
  const draft = `answer ${call.id}`;
  const schema = call.answer_schema ?? {};
  const editor = codeBox(drafts.get(draft) ?? "", { "aria-label": "Answer", placeholder: "Text or JSON", rows: 1 });
  editor.addEventListener("input", () => drafts.set(draft, editor.value));
  const reason = h("input", { "aria-label": "Reason for declining", placeholder: "Reason to decline" });
  const error = errorBox();
  const send = (verb, body) =>
    error.attempt(() =>
      branch.write("POST", `/approvals/${encodeURIComponent(call.id)}/${verb}`, { by: "inspector", ...body }),
    );
  const decline = () => send("deny", { reason: reason.value.trim() || null });
  const answer = () => send("answer", { answer: answerOf(editor.value, schema) });

  return h(
    "div.approval",
    { role: "group", "aria-label": `Question of ${call.tool}` },
    h(
      "p",
      h("code", call.tool),
      call.from_client ? " awaits its result from the client" : " awaits an answer",
      call.expires && h("span.muted", ` until ${dateTime(call.expires)}`),
    ),
    call.question && h("p.question", call.question),
    Object.keys(schema).length > 0 && h("p.question.muted", `It must fit ${compact(schema)}`),
    decidable && editor,
    error,
    decidable &&
      h("div.actions", reason, button("Decline", decline), button("Answer", answer, { kind: "primary" })),
  );
}
