// What a declaration starts as, and what an update makes of it. The server works both out.

import { request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { compact, same, valueAt } from "../lib/json.js";
import { coalesced, debounced } from "../lib/tasks.js";
import { errorBox, longText } from "../lib/widgets.js";

export function preview(readDeclaration, readUpdate, onchecked) {
  const [declarationError, updateError] = [errorBox(), errorBox()];
  const result = h("div");
  let edits = 0;

  async function tryOut() {
    let update = null;
    let mistake = null;
    try {
      update = readUpdate();
    } catch (error) {
      mistake = error; // The declaration can be checked without it.
    }
    const { before, after, error } = await request("POST", "inspector/preview", {
      body: { ...readDeclaration(), update },
    });
    if (!before) throw new Error(error);
    return { before, after: mistake ? null : after, mistake: mistake ?? (error && new Error(error)) };
  }

  const run = coalesced(async () => {
    const asked = edits;
    const { before, after, mistake, failure } = await tryOut().catch((failure) => ({ failure }));
    if (asked !== edits) return;
    declarationError.show(failure);
    updateError.show(mistake);
    fill(result, before ? comparison(before, after) : h("p.muted", "The preview needs a valid declaration."));
    onchecked(Boolean(before));
  });
  const soon = debounced(250, run);

  function refresh() {
    edits++;
    soon();
  }

  return { element: h("div.stack", updateError, result), declarationError, refresh };
}

function comparison(before, after) {
  const keys = Object.keys({ ...before, ...after });
  if (!keys.length) return h("p.muted", "The memory is empty.");
  const cell = (spec, value) =>
    h("td", value === undefined ? h("span.muted", "absent") : longText(spec, compact(value), 500));
  const row = (key) => {
    const [old, now] = [before, after].map((memory) => valueAt(memory, [key]));
    return h(
      "tr",
      h("th", { scope: "row" }, key),
      cell("span", old),
      after ? cell(same(old, now) ? "span" : "ins", now) : h("td"),
    );
  };
  const head = h(
    "tr",
    ["Key", "At the start", "After the update"].map((name) => h("th", { scope: "col" }, name)),
  );
  return h("table.comparison", { "aria-label": "Preview" }, h("thead", head), h("tbody", keys.map(row)));
}
