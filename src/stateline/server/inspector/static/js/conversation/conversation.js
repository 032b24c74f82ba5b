// The conversation's column: the messages, the calls that wait, and the chat box.

import { arrange, h, reusing } from "../lib/dom.js";
import { approval } from "./approval.js";
import { composer } from "./composer.js";
import { question } from "./question.js";
import { transcript } from "./transcript.js";

export function conversation(branch, agent) {
  const messages = transcript(branch, agent);
  const notices = h("div.notices");
  const drafts = new Map();
  const cards = reusing(({ call, decidable }) =>
    (call.kind === "answer" ? question : approval)(branch, call, decidable, drafts),
  );
  const failures = reusing((text) =>
    h("div.error", { role: "alert" }, h("p", h("b", "The turn failed. "), text)),
  );

  branch.watch(() => {
    const { ended, error } = branch.commit.note;
    const decidable = Boolean(agent) && branch.live;
    arrange(
      notices,
      failures(ended === "failed" ? [error ?? ""] : []),
      cards(branch.state.pending.map((call) => ({ call, decidable }))),
    );
  });
  return h(
    "section.conversation",
    { "aria-label": "Conversation" },
    messages.element,
    notices,
    agent && composer(branch, messages),
  );
}
