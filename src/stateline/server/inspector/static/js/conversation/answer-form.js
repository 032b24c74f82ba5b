// A form for an answer, made from its JSON Schema. The server checks the answer.

import { h } from "../lib/dom.js";
import { compact, parse, parseLoosely } from "../lib/json.js";
import { members } from "../lib/schema.js";
import { codeBox, labelled } from "../lib/widgets.js";

/** An object gets a control for each field. `keep(control, name)` makes one remember what was typed. */
export function answerForm(root, keep) {
  const [only, ...others] = members(root, root);
  const properties = others.length ? [] : Object.entries(only?.properties ?? {});
  if (!properties.length) return field(root, root, "Answer", true, keep);
  const fields = properties.map(([name, schema]) => ({
    name,
    ...field(root, schema, name, only.required?.includes(name), keep),
  }));
  const given = () =>
    fields.map(({ name, read }) => [name, read()]).filter(([, value]) => value !== undefined);
  return {
    element: h(
      "div.fields",
      fields.map(({ element }) => element),
    ),
    read: () => Object.fromEntries(given()),
  };
}

function field(root, schema, name, required, keep) {
  const all = members(root, schema);
  const { control, valueOf, hint } = controlFor(all, schema);
  const nullable = all.some(({ type }) => type === "null");
  control.ariaLabel = name;

  function read() {
    if (control.value !== "") return valueOf(control.value);
    if (required && !nullable) throw new Error(`${name} is empty.`);
    return required ? null : undefined;
  }

  const notes = [schema.description, hint].map((text) => text && h("small.muted", text));
  return { element: labelled(required ? name : `${name} (optional)`, [keep(control, name), notes]), read };
}

const choicesOf = (one) =>
  one.enum ?? (one.const !== undefined ? [one.const] : one.type === "boolean" ? [true, false] : null);
const wordFor = (choice) =>
  typeof choice === "string" ? choice : ({ true: "Yes", false: "No" }[compact(choice)] ?? compact(choice));

function controlFor(all, schema) {
  const kinds = all.filter(({ type }) => type !== "null");
  const are = (...types) => kinds.length > 0 && kinds.every(({ type }) => types.includes(type));
  if (kinds.length && kinds.every(choicesOf)) {
    const options = kinds
      .flatMap(choicesOf)
      .map((choice) => h("option", { value: compact(choice) }, wordFor(choice)));
    return { control: h("select", h("option", { value: "" }, "Choose…"), options), valueOf: parse };
  }
  if (are("string"))
    return { control: h("textarea", { rows: 1, placeholder: kinds[0].format }), valueOf: String };
  if (are("integer", "number"))
    return { control: h("input", { placeholder: "A number" }), valueOf: parseLoosely };
  const hint =
    Object.keys(schema).length > 0 && `It must fit ${compact(kinds.length === 1 ? kinds[0] : schema)}`;
  return { control: codeBox("", { rows: 1, placeholder: "Text or JSON" }), valueOf: parseLoosely, hint };
}
