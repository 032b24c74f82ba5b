// Tabs, with the arrow keys that a tab list should have.

import { h } from "./dom.js";

/** `panes` maps each tab's name to its content. */
export function tabs(label, panes, { first, onselect } = {}) {
  const names = Object.keys(panes);
  const buttons = names.map((name) =>
    h("button", { type: "button", role: "tab", onclick: () => select(name) }, name),
  );
  const panels = names.map((name) => h("div.pane", { role: "tabpanel", "aria-label": name }, panes[name]));

  function show(chosen) {
    names.forEach((name, index) => {
      buttons[index].setAttribute("aria-selected", name === chosen);
      buttons[index].tabIndex = name === chosen ? 0 : -1;
      panels[index].hidden = name !== chosen;
    });
  }

  function select(name) {
    show(name);
    buttons[names.indexOf(name)].focus();
    onselect?.(name);
  }

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    select(names.at((buttons.indexOf(event.target) + step) % names.length));
  }

  show(names.includes(first) ? first : names[0]);
  const list = h("div.tabs", { role: "tablist", "aria-label": label, onkeydown }, buttons);
  return { list, panels, select: (name) => names.includes(name) && select(name) };
}
