// A call that awaits an answer.

import { h } from "../lib/dom.js";
import { drafted } from "../lib/drafts.js";
import { answerForm } from "./answer-form.js";
import { waitingCard } from "./waiting.js";

export function question(branch, call, decidable) {
  const keep = (control, name) => drafted(control, branch.id, call.id, "answer", name);
  const { element, read } = answerForm(call.answer_schema ?? {}, keep);
  return waitingCard(branch, call, {
    title: "Question",
    awaits: call.from_client ? "its result from the client" : "an answer",
    content: [
      call.question && h("p.question", call.question),
      h("fieldset", { disabled: !decidable }, element),
    ],
    decidable,
    yes: { label: "Answer", route: "answer", body: () => ({ answer: read() }) },
    no: { label: "Decline", doing: "declining" },
  });
}
