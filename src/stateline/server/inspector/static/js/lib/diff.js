// Changes as lines: the path, what went, and what came.

import { h } from "./dom.js";
import { count } from "./format.js";
import { compact, dotted, valueAt, withValue } from "./json.js";
import { longText } from "./widgets.js";

const MOST = 100;

/** Each change applies to the result of the one before, since a removal shifts a list. */
export function changeLines(before, changes, nameOf = dotted) {
  const lines = changes.slice(0, MOST).map(({ op, path, value }) => {
    const old = valueAt(before, path);
    before = withValue(before, path, { set: value, append: old?.concat?.(value) }[op]);
    return h(
      "div.change",
      h("span.path", nameOf(path)),
      op !== "append" && old !== undefined && longText("del", compact(old), 300),
      op === "append" && h("span.muted", "+="),
      op === "set" && old !== undefined && h("span.muted", "→"),
      op === "remove" ? h("span.muted", "removed") : longText("ins", compact(value), 300),
    );
  });
  return [lines, changes.length > MOST && h("p.muted", `and ${count(changes.length - MOST, "more change")}`)];
}
