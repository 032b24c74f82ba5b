// The chat box, with the input that waits for its turn above it.

import { arrange, h, reusing } from "../lib/dom.js";
import { discard, drafted } from "../lib/drafts.js";
import { brief, textOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { bind } from "../lib/keys.js";
import { decisive, errorBox, form, status } from "../lib/widgets.js";

export function composer(branch, messages) {
  const input = drafted(h("textarea", { rows: 1, "aria-label": "Message", onkeydown }), branch.id, "message");
  const error = errorBox();
  const send = h(
    "button.button.primary.square",
    { "aria-label": "Send", title: "Send (Enter)" },
    icon("send"),
  );
  const queue = h("ul.queue", { "aria-label": "Queued input" });
  const stopSlot = h("div.contents");
  let sending = Promise.resolve();

  // Each button names its turn. A cancel that names none would also deny the calls of earlier turns.
  const cancel = (turn) => () =>
    error.attempt(() => branch.write("POST", "/cancel", { turn, by: "inspector" }));
  const stops = reusing((turn) => decisive("Stop", cancel(turn), { symbol: "stop" }));
  const queued = reusing(({ turn, messages }) =>
    h(
      "li",
      status("queued"),
      h("span", brief(messages.map(textOf).join(" "), 300) || "A trigger or a decision"),
      decisive("Withdraw", cancel(turn), { kind: "link" }),
    ),
  );

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }

  function submit() {
    const text = input.value;
    if (!text.trim()) return;
    input.value = "";
    discard(branch.id, "message");
    error.show(null);
    messages.jumpTo("end");
    // One at a time, so that messages are stored in the order in which they were written.
    sending = sending
      .then(() => branch.write("POST", "/send", { text }, { prefix: "inspector/" }))
      .catch((problem) => {
        input.value = [text, input.value].filter(Boolean).join("\n"); // It was not accepted, so keep it.
        input.dispatchEvent(new Event("input"));
        error.show(problem);
      });
  }

  function draw() {
    const { live, pulse } = branch;
    input.disabled = send.disabled = !live;
    input.placeholder = live ? "Message the agent" : "Go back to the latest, or fork or rewind, to write.";
    arrange(stopSlot, stops(live && pulse.turn ? [pulse.turn] : []));
    arrange(queue, queued(live ? pulse.queued : []));
  }

  branch.on("pulse", draw);
  branch.watch(draw);
  bind({ c: ["Write a message", () => input.focus()] }, branch.signal);
  return form("form.composer", submit, queue, error, h("div.box", input, stopSlot, send));
}
