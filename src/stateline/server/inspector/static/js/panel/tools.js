// The agent's tools, each with its switch for this branch.

import { h } from "../lib/dom.js";
import { brief } from "../lib/format.js";
import { blank, errorBox } from "../lib/widgets.js";

const APPROVAL = { always: "needs approval", sometimes: "may need approval" };

export function tools(branch, all) {
  if (!all.length) return blank("call", "No tools", "This agent was given none.");
  return h(
    "ul.tools",
    all.map((tool) => row(branch, tool)),
  );
}

function row(branch, { name, description, parameters, approval }) {
  const toggle = h("input.switch", { type: "checkbox", role: "switch", "aria-label": name, onchange });
  const error = errorBox();

  async function onchange() {
    const body = { names: [name], author: "inspector" };
    await error.attempt(() => branch.write("POST", `/tools/${toggle.checked ? "enable" : "disable"}`, body));
    draw();
  }

  function draw() {
    const { enabled_tools: enabled, disabled_tools: disabled } = branch.state.config;
    if (!element.ariaBusy) toggle.checked = (enabled?.includes(name) ?? true) && !disabled?.includes(name);
    toggle.disabled = !branch.live;
  }

  const signature = h("code", h("b", name), `(${Object.keys(parameters.properties ?? {}).join(", ")})`);
  const about = h(
    "div",
    signature,
    APPROVAL[approval] && h("span.status.waiting", APPROVAL[approval]),
    h("p", brief(description, 240)),
  );
  const element = h("li", about, toggle, error);
  branch.watch(draw);
  return element;
}
