// The conversation's column: the messages, the calls that wait, and the chat box.

import { arrange, h, reusing } from "../lib/dom.js";
import { approval } from "./approval.js";
import { composer } from "./composer.js";
import { question } from "./question.js";
import { transcript } from "./transcript.js";

const SETTLE = 500; // Milliseconds for which a card that has moved takes no decision.

export function conversation(branch, agent, slot) {
  const messages = transcript(branch, agent, slot);
  const notices = h("div.notices");
  const cards = reusing(({ call, decidable }) =>
    (call.kind === "answer" ? question : approval)(branch, call, decidable),
  );
  const failures = reusing((text) =>
    h("div.error", { role: "alert" }, h("p", h("b", "The turn failed. "), text)),
  );
  let [shown, settling] = [[], null];

  /** A card may slide under the pointer just as it clicks, as when someone else decides another call. */
  function settle() {
    const buttons = notices.querySelectorAll("[data-decisive]");
    const hold = (held) => buttons.forEach((button) => (button.disabled = held));
    hold(true);
    clearTimeout(settling);
    settling = setTimeout(hold, SETTLE, false);
  }

  branch.watch(() => {
    const { ended, error } = branch.commit.note;
    const decidable = Boolean(agent) && branch.live;
    const now = cards(branch.state.pending.map((call) => ({ call, decidable })));
    const hadFocus = notices.contains(document.activeElement);
    arrange(notices, failures(ended === "failed" ? [error ?? ""] : []), now);
    if (shown.length && (now.length !== shown.length || now.some((card) => !shown.includes(card)))) settle();
    if (hadFocus && !notices.contains(document.activeElement)) (now[0] ?? messages).focus();
    shown = now;
  });
  const element = h(
    "section.conversation",
    { "aria-label": "Conversation" },
    messages.element,
    notices,
    agent && composer(branch, messages),
  );
  return { element, jumpTo: messages.jumpTo, toSource: messages.toSource };
}
