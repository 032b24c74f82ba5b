// Keyboard shortcuts. The help lists whichever are bound, so it cannot go out of date.

import { dialog } from "./dialog.js";
import { h } from "./dom.js";

const bound = new Map();
const GLYPHS = { ArrowLeft: "←", ArrowRight: "→" };
const FIELDS = "textarea, select, input:not([type=range], [type=checkbox])";

/** `keys` maps each key to `[description, action]`. They last until `signal` is aborted. */
export function bind(keys, signal) {
  for (const [key, binding] of Object.entries(keys)) bound.set(key, binding);
  signal?.addEventListener("abort", () => Object.keys(keys).forEach((key) => bound.delete(key)));
}

export function showHelp() {
  const rows = [...bound].map(([key, [description]]) =>
    h("div", h("dt", description), h("dd", h("kbd", GLYPHS[key] ?? key))),
  );
  dialog(
    "Keyboard shortcuts",
    h("dl.shortcuts", rows),
    h("p.muted", "Esc leaves a text field. Ctrl-Enter saves one."),
  );
}

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]")) return;
  // The field of a dialog that has just closed keeps the focus until the next frame.
  if (event.target.matches(FIELDS) && !event.target.closest("dialog")) {
    if (event.key === "Escape") event.target.blur();
  } else if (bound.has(event.key)) {
    event.preventDefault();
    bound.get(event.key)[1]();
  }
});
