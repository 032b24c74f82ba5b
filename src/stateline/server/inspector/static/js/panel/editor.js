// Editing one value of the memory. It replaces the value, so reducers do not run.

import { secrets } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { compact, dotted, parseTyped, pretty, same, valueAt, withValue } from "../lib/json.js";
import { Clash, merged } from "../lib/merge.js";
import { allows } from "../lib/schema.js";
import { button, codeBox, errorBox, form } from "../lib/widgets.js";

const TRIES = 5;

/** The edit that is under way on each branch, by its id, so that it outlasts a look at another. */
export const edits = new Map();

export function editor(branch, schema, path, onclose) {
  const kept = edits.get(branch.id);
  const edit = same(kept?.path, path) ? kept : begin(branch.state.memory, schema, path);
  const input = codeBox(edit.text, {
    "aria-label": `New value of ${dotted(path) || "the memory"}`,
    rows: Math.min(edit.text.split("\n").length, 12),
    oninput: remember,
  });
  const formats = ["Text", "JSON"].map((name) => h("option", { selected: name === edit.format }, name));
  const format = h(
    "select",
    { "aria-label": "Read it as", hidden: !path.length, onchange: remember },
    formats,
  );
  const error = errorBox();
  const typed = () => (format.value === "Text" ? input.value : parseTyped(input.value, "The value"));
  const overwrite = button("Overwrite it", () => submit(typed, branch.state.memory), {
    kind: "small",
    hidden: true,
  });

  function remember() {
    edits.set(branch.id, Object.assign(edit, { text: input.value, format: format.value }));
  }

  function close() {
    edits.delete(branch.id);
    onclose();
  }

  const submit = (read, before = edit.before) =>
    error.attempt(async () => {
      try {
        await save(branch, path, before, read());
      } catch (problem) {
        if (problem instanceof Clash && compact(valueAt(before, problem.path))?.includes(secrets.mask))
          throw new Error("This value, or its item, has a masked secret. Reveal secrets to edit it.");
        overwrite.hidden = !(problem instanceof Clash && path.length && !path.some(Number.isInteger));
        throw problem;
      }
      close();
    });

  const nullable = path.length > 0 && valueAt(edit.before, path) !== null && allows(schema, path, "null");
  const actions = h(
    "div.actions",
    format,
    overwrite,
    nullable && button("Set to null", () => submit(() => null), { kind: "small" }),
    button("Cancel", close, { kind: "small" }),
    h("button.button.primary.small", "Save"),
  );
  return {
    element: form("form.editor", () => submit(typed), input, error, actions),
    focus: () => input.focus(),
  };
}

function begin(before, schema, path) {
  const value = valueAt(before, path) ?? null;
  if (value === null && allows(schema, path, "string")) return { path, before, format: "Text", text: "" };
  const isText = typeof value === "string" && !value.includes("\r"); // A text area would drop that.
  return { path, before, format: isText ? "Text" : "JSON", text: isText ? value : pretty(value) };
}

/** Others may write meanwhile. Their changes are kept, and one to what was edited stops the edit. */
async function save(branch, path, before, value) {
  if (!JSON.rawJSON)
    throw new Error("This browser would round the memory’s large numbers. Edit in a newer one.");
  if (!branch.live) throw new Error("This is an earlier version. Go back to the latest to save.");
  // A place in a list says nothing of which item is there, so the whole item must be as it was.
  const item = path.slice(0, path.findIndex(Number.isInteger) + 1);
  for (let tries = 1; ; tries++) {
    // The whole memory is written back, so it is read unmasked.
    const { memory, etag } = await branch.stateAt(null, { reveal: true });
    if (item.length && !same(valueAt(memory, item), valueAt(before, item))) throw new Clash(item);
    const whole = withValue(memory, path, merged(valueAt(before, path), value, valueAt(memory, path), path));
    const options = { query: { author: "inspector" }, headers: { "If-Match": etag } };
    try {
      return await branch.write("PUT", "/memory", whole, options);
    } catch (error) {
      if (error.status !== 412 || tries === TRIES) throw error;
    }
  }
}
