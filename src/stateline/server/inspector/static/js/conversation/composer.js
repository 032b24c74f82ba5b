// The chat box. The branch's own stream brings the turn's commits; this one brings the text as it is written.

import { stream } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { bind } from "../lib/keys.js";
import { button, errorBox, form } from "../lib/widgets.js";

export function composer(branch, messages) {
  const input = h("textarea", { rows: 1, "aria-label": "Message", onkeydown });
  const error = errorBox();
  const send = h(
    "button.button.primary.square",
    { "aria-label": "Send", title: "Send (Enter)" },
    icon("send"),
  );
  const cancel = () => error.attempt(() => branch.write("POST", "/cancel", {}));
  const stop = button("Stop", cancel, { symbol: "stop" });

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }

  async function submit() {
    const text = input.value;
    if (!text.trim()) return;
    const replies = new Set();
    let events;
    input.value = "";
    error.show(null);
    messages.jumpTo("end");
    try {
      const options = { query: { branch: branch.name }, body: { input: text }, signal: branch.signal };
      events = await stream("POST", `${branch.path}/turns`, options);
      for await (const [name, data] of events) {
        if (name !== "text_delta") continue;
        replies.add(data.message_id);
        messages.stream(data.message_id, data.text);
      }
    } catch (problem) {
      if (!events) input.value ||= text; // It was not accepted, so it is not lost either.
      await branch.refresh();
      if (!events || branch.commit.note.ended !== "failed") error.show(problem); // Else it is on show already.
    }
    await branch.refresh();
    await messages.endStream(replies);
  }

  branch.watch(() => {
    const { live, state } = branch;
    input.disabled = send.disabled = !live;
    input.placeholder = live
      ? "Message the agent"
      : "This is an earlier version. Fork or rewind to go on from it.";
    stop.hidden = !(live && state.status === "running");
  });
  bind({ c: ["Write a message", () => input.focus()] }, branch.signal);
  return form("form.composer", submit, error, h("div.box", input, stop, send));
}
