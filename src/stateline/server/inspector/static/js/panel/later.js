// What is still to happen: the branch's timers, and the deliveries that are behind on it.

import { deliveries } from "../pages/deliveries.js";
import { ask } from "../lib/dialog.js";
import { arrange, h, reusing } from "../lib/dom.js";
import { dateTime, duration, float } from "../lib/format.js";
import { compact } from "../lib/json.js";
import { button, longText } from "../lib/widgets.js";

export function later(branch, agent) {
  const list = h("ul.items", { "aria-label": "Timers" });
  const elements = reusing(({ timer, removable }) => row(branch, timer, removable));
  branch.watch(() => {
    const rows = elements(
      branch.state.timers.map((timer) => ({ timer, removable: Boolean(agent) && branch.live })),
    );
    arrange(list, rows.length ? rows : h("li.muted", "None is set."));
  });
  const behind = deliveries(agent, branch.session, branch.signal);
  return h("div.later", h("h2", "Timers"), list, h("h2", "Deliveries that are behind"), behind);
}

function row(branch, { id, name, body, at, every, unless_input: unlessInput }, removable) {
  const path = `/timers/${encodeURIComponent(id)}`;
  const remove = () =>
    ask(
      `Remove the timer ${name}`,
      h("p.muted", "It will not fire. A rewind does not bring it back."),
      "Remove",
      () => branch.write("DELETE", path, undefined, { query: { author: "inspector" } }),
    );
  const when = [
    dateTime(at),
    every && `then every ${duration(float(every))}`,
    unlessInput && "unless the user writes first",
  ];
  return h(
    "li",
    h(
      "div",
      h("b", name),
      h("p.muted", when.filter(Boolean).join(", ")),
      body !== null && longText("code", compact(body), 300),
    ),
    removable && button("Remove", remove, { kind: "small", "aria-label": `Remove the timer ${name}` }),
  );
}
