// Editing one value of the memory. It replaces the value, so reducers do not run.

import { secrets } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, parseTyped, pretty, same, valueAt, withValue } from "../lib/json.js";
import { button, codeBox, errorBox, form } from "../lib/widgets.js";

const TRIES = 5;

export function editor(branch, path, close) {
  const before = branch.state.memory;
  const original = valueAt(before, path);
  const isText = typeof original === "string" && !original.includes("\r"); // A text area would drop that.
  const text = isText ? original : pretty(original);
  const name = path.join(".") || "the memory";
  const input = codeBox(text, {
    "aria-label": `New value of ${name}`,
    rows: Math.min(text.split("\n").length, 12),
  });
  const error = errorBox();

  const submit = () =>
    error.attempt(async () => {
      await save(branch, path, before, isText ? input.value : parseTyped(input.value, "The value"));
      close();
    });

  const hint = h("small.muted", isText ? "Plain text" : "JSON");
  const actions = h(
    "div.actions",
    hint,
    button("Cancel", close, { kind: "small" }),
    h("button.button.primary.small", "Save"),
  );
  return { element: form("form.editor", submit, input, error, actions), focus: () => input.focus() };
}

/** Others may write meanwhile. Their changes are kept, and one to this same value stops the edit. */
async function save(branch, path, before, value) {
  if (!JSON.rawJSON)
    throw new Error("This browser would round the memory’s large numbers. Edit in a newer one.");
  if (!branch.live) throw new Error("This is an earlier version. Go back to the latest to save.");
  // A place in a list says nothing of which item is there, so the whole item must be as it was.
  const list = path.findIndex((_, index) => Array.isArray(valueAt(before, path.slice(0, index))));
  const watched = list < 0 ? path : path.slice(0, list + 1);
  for (let tries = 1; ; tries++) {
    // The whole memory is written back, so it is read unmasked.
    const { memory, etag } = await branch.stateAt(null, { reveal: true });
    if (!same(valueAt(memory, watched), valueAt(before, watched))) {
      if (compact(valueAt(before, watched))?.includes(secrets.mask))
        throw new Error("This value, or its item, has a masked secret. Reveal secrets to edit it.");
      throw new Error("This value was changed while you were editing it. Cancel, and edit the new one.");
    }
    const options = { query: { author: "inspector" }, headers: { "If-Match": etag } };
    try {
      return await branch.write("PUT", "/memory", withValue(memory, path, value), options);
    } catch (error) {
      if (error.status !== 412 || tries === TRIES) throw error;
    }
  }
}
