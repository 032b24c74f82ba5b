// The session of a sub-agent's call, in a dialog. Its own sub-agents open on top of it.

import { dialog } from "../lib/dialog.js";
import { arrange, drawing, h, reusing } from "../lib/dom.js";
import { entries, pretty } from "../lib/json.js";
import { poll } from "../lib/tasks.js";
import { button, errorBox, loading, longText, status } from "../lib/widgets.js";
import { message } from "./message.js";

export const childOpener = (branch) => (key, tool) => subAgent(branch, key, tool);

function subAgent(branch, key, tool) {
  const [facts, error, list] = [h("div.stack"), errorBox(), h("div.messages", loading())];
  const more = button("Earlier messages", () => load((limit = Math.min(4 * limit, 1000))), {
    kind: "link",
    hidden: true,
  });
  const elements = reusing((data) => message(data, childOpener(branch)));
  const drawFacts = drawing(facts, ({ word, memory }) => [
    h("p.muted", status(word), " Its session as it is now."),
    entries(memory).length > 0 && h("details", h("summary", "Its memory"), longText("pre", pretty(memory))),
  ]);
  let limit = 50;

  const load = () =>
    error.attempt(async () => {
      const [state, page] = await Promise.all([
        branch.get(`/children/${encodeURIComponent(key)}`, { last: 0 }),
        branch.inspect("/messages", { child: key, limit }),
      ]);
      drawFacts({ word: state.status, memory: state.memory });
      arrange(list, elements(page.items));
      more.hidden = page.next === null;
    });

  const life = new AbortController();
  const element = dialog(`Sub-agent ${tool}`, facts, error, more, list);
  element.classList.add("wide");
  element.addEventListener("close", () => life.abort());
  poll(load, life.signal);
  load();
}
