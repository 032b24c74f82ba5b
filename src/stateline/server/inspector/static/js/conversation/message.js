// One message, with the role that said it and what guardrails did to it.

import { h } from "../lib/dom.js";
import { brief, partsOf, textOf, wordsOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { parse, pretty } from "../lib/json.js";
import { markdown } from "../lib/markdown.js";
import { button, longText, verdict } from "../lib/widgets.js";
import { attachment } from "./attachment.js";

const LONGEST_MARKDOWN = 20000; // Parsing more could freeze the page.

/** `openChild(key, tool)` shows the session of a sub-agent's call. With `source`, a reply is not formatted. */
export function message(data, openChild) {
  const { role, streaming, verdicts = [] } = data;
  const about = { class: role, "aria-label": role, "aria-busy": streaming };
  return h("article.message", about, body(data, openChild), verdicts.map(verdict));
}

function body(data, openChild) {
  const { id, role, name, tool_calls: calls = [], children = [], interrupted } = data;
  if (role === "tool") return folded("result", name ?? "result", textOf(data), data.failed);
  if (role === "system" || role === "developer") return folded("lock", role, textOf(data));
  const parts = partsOf(data).filter((one) => wordsOf(one) !== "");
  return [
    parts.length > 0 && name && h("small.speaker", name),
    parts.length > 0 &&
      h(
        "div.bubble",
        parts.map((one) => part(one, role === "assistant" && !data.source)),
      ),
    !parts.length && !calls.length && h("small.muted", "An empty message"),
    interrupted && h("small.muted", "Cut off here"),
    calls.map(({ function: call }, index) => {
      const key = `${id}.${index}`;
      const about = { kind: "link", "aria-label": `Open the sub-agent ${call.name}` };
      const open = children.includes(key) && button("Open", () => openChild(key, call.name), about);
      return h("div.made", folded("call", call.name, call.arguments), open);
    }),
  ];
}

function part(data, formatted) {
  const text = wordsOf(data);
  if (text === null) return attachment(data);
  try {
    if (formatted && text.length <= LONGEST_MARKDOWN) return h("div.markdown", markdown(text));
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // Thousands of nested quotes exhaust the stack.
  }
  return longText("p", text);
}

/** One line, whose whole text is built only when it is opened. */
function folded(symbol, title, text, failed = false) {
  const summary = h("summary", icon(symbol), h("b", title), h("span", brief(text) || "empty"));
  const details = h("details.folded", { class: symbol, "data-failed": failed }, summary);
  details.addEventListener("toggle", () => details.append(longText("pre", indented(text), 20000)), {
    once: true,
  });
  return details;
}

function indented(text) {
  try {
    return /^\s*[[{]/.test(text) ? pretty(parse(text)) : text;
  } catch {
    return text;
  }
}
