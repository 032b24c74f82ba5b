// Small parts that several views share.

import { fill, h } from "./dom.js";
import { hueOf, number, verdictText } from "./format.js";
import { icon } from "./icons.js";

export const button = (label, onclick, { kind, symbol, ...attributes } = {}) =>
  h("button.button", { type: "button", class: kind, onclick, ...attributes }, symbol && icon(symbol), label);

/** It ignores the second click of a double-click, which may have been meant for what was here before. */
export const decisive = (label, action, options) =>
  button(label, (event) => event.detail > 1 || action(), { "data-decisive": true, ...options });

export const verdict = (data) =>
  h("small.verdict", { class: data.action }, icon("shield"), verdictText(data));

/** A name that is cut in its middle if it must be, since long names often differ only at their ends. */
export function elided(name) {
  const letters = [...name];
  const tail = letters.splice(-10);
  return h("span.elided", { title: name }, h("span", letters.join("")), h("span", tail.join("")));
}

export const table = (label, columns, rows) =>
  h(
    "table.grid",
    { "aria-label": label },
    h(
      "thead",
      h(
        "tr",
        columns.map((name) => h("th", { scope: "col" }, name)),
      ),
    ),
    h(
      "tbody",
      rows.map(([name, ...cells]) =>
        h(
          "tr",
          h("th", { scope: "row" }, name),
          cells.map((cell) => h("td", cell)),
        ),
      ),
    ),
  );

export const iconButton = (symbol, label, onclick) =>
  h(
    "button.button.quiet.square",
    { type: "button", "aria-label": label, title: label, onclick },
    icon(symbol),
  );

export const author = (name) => h("span.author", { class: hueOf(name), title: name }, name);
export const status = (word) => h("span.status", { class: word }, word);
export const labelled = (label, control) => h("label.labelled", h("span", label), control);
export const loading = () => h("div.blank.loading", { role: "status" }, "Loading…");

export const codeBox = (value, attributes) =>
  h("textarea.code", { spellcheck: "false", autocapitalize: "off", value, ...attributes });

/** An empty or failed view: what is the matter, and what to do. */
export const blank = (symbol, title, text, ...actions) =>
  h(
    "div.blank",
    icon(symbol),
    h("strong", title),
    h("p", text),
    actions.length > 0 && h("div.actions", actions),
  );

/** A place for an error. It takes no room while it is empty. */
export function errorBox() {
  const element = h("div.error", { role: "alert" });
  const lines = ({ errors, message }) =>
    errors?.length ? errors.map(({ path, detail }) => h("p", h("code", path), " ", detail)) : h("p", message);
  const clear = () => element.show(null);
  let busy = false;
  return Object.assign(element, {
    show(error) {
      fill(element, error && lines(error));
      // Once the server is back, an error that says it is gone would mislead.
      removeEventListener("reconnected", clear);
      if (error?.passing) addEventListener("reconnected", clear);
    },
    /** Runs an action, unless one is under way, and shows its failure here. */
    async attempt(action) {
      if (busy) return;
      busy = true;
      element.show(null);
      element.parentElement?.setAttribute("aria-busy", true);
      try {
        await action();
      } catch (error) {
        element.show(error);
      } finally {
        busy = false;
        element.parentElement?.removeAttribute("aria-busy");
      }
    },
  });
}

/** A form that stays on the page. Ctrl-Enter submits it from a text area too. */
export function form(spec, submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.defaultPrevented) onsubmit(event);
  };
  return h(spec, { onsubmit, onkeydown }, children);
}

/** Long text starts cut short, as laying out megabytes would freeze the page. */
export function longText(spec, text, length = 3000) {
  if (text.length <= length) return h(spec, text);
  const more = button(`Show all ${number(text.length)} characters`, () => fill(element, text), {
    kind: "link",
  });
  const element = h(spec, `${text.slice(0, length)}… `, more);
  return element;
}
