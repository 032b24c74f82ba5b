// The tabs beside the conversation.

import { fill, h } from "../lib/dom.js";
import { compact, pretty } from "../lib/json.js";
import { bind } from "../lib/keys.js";
import { link } from "../lib/route.js";
import { tabs } from "../lib/tabs.js";
import { longText } from "../lib/widgets.js";
import { flows } from "./flow.js";
import { later } from "./later.js";
import { memory } from "./memory.js";
import { tools } from "./tools.js";
import { turns } from "./turns.js";

let lastTab; // It stays chosen from one session to the next.

export function panel(branch, agent) {
  const panes = {
    Memory: memory(branch, agent),
    Turns: turns(branch),
    ...(agent && { Tools: tools(branch, agent.tools) }),
    ...(agent?.flows.length && { Flow: flows(branch, agent.flows) }),
    Later: later(branch, agent),
    Details: details(branch),
  };
  const { list, panels, select } = tabs("State", panes, {
    first: lastTab,
    onselect: (name) => (lastTab = name),
  });
  const keys = Object.keys(panes).map((name, index) => [index + 1, [`${name} tab`, () => select(name)]]);
  bind(Object.fromEntries(keys), branch.signal);
  return h("section.panel", { "aria-label": "State" }, list, panels);
}

function details(branch) {
  const element = h("dl.details");
  let drawn;
  branch.watch(() => {
    const { session_id, owner, session_type, role, node, goto, config, metadata } = branch.state;
    const facts = {
      Session: session_id,
      Owner: owner,
      Type: session_type,
      Role: role,
      Node: node,
      Goto: goto,
    };
    const rows = Object.entries({ ...facts, Config: pretty(config), Metadata: pretty(metadata) });
    if (drawn === (drawn = compact(rows))) return;
    fill(
      element,
      rows.map(
        ([name, text]) =>
          text && [
            h("dt", name),
            name === "Owner" ? h("dd", h("a.link", { href: link({ owner }) }, owner)) : longText("dd", text),
          ],
      ),
    );
  });
  return element;
}
