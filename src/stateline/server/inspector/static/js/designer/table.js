// Flowise's table of keys. It edits `rows` in place.

import { h } from "../lib/dom.js";
import { button, iconButton } from "../lib/widgets.js";

const COLUMNS = ["Key", "Operation", "Default Value"];

export function table(rows, onchange) {
  const body = h("tbody", rows.map(line));
  const adder = button("Add a key", add, { symbol: "plus" });

  function line(row) {
    const cell = (column) => {
      const options = column === "Operation" && ["Replace", "Append"].map((name) => h("option", name));
      const control = h(options ? "select" : "input", { "aria-label": column, spellcheck: "false" }, options);
      control.value = row[column];
      control.addEventListener("input", () => {
        row[column] = control.value;
        onchange();
      });
      return h("td", control);
    };
    const element = h("tr", COLUMNS.map(cell), h("td", iconButton("close", "Remove this key", remove)));

    function remove() {
      rows.splice(rows.indexOf(row), 1);
      element.remove();
      adder.focus();
      onchange();
    }

    return element;
  }

  function add() {
    rows.push({ Key: "", Operation: "Replace", "Default Value": "" });
    body
      .appendChild(line(rows.at(-1)))
      .querySelector("input")
      .focus();
    onchange();
  }

  const head = h(
    "thead",
    h(
      "tr",
      COLUMNS.map((name) => h("th", { scope: "col" }, name)),
      h("td"),
    ),
  );
  const hint =
    "Replace keeps the old value on null, and its default is text. Append adds to a list, and its default is JSON.";
  return h("div.stack", h("table", head, body), h("div", adder), h("p.muted", hint));
}
