// One message. Its text is shown as it is stored, with no Markdown.

import { h } from "../lib/dom.js";
import { brief, partsOf, textOf, wordsOf } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { compact, parse, pretty } from "../lib/json.js";
import { longText } from "../lib/widgets.js";

const EMBEDDED_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

export function message(data) {
  const { role, streaming } = data;
  return h("article.message", { class: role, "aria-label": role, "aria-busy": streaming }, body(data));
}

function body(data) {
  const { role, name, tool_calls: calls = [], interrupted } = data;
  if (role === "tool") return folded("result", name ?? "result", textOf(data), data.failed);
  if (role === "system" || role === "developer") return folded("lock", role, textOf(data));
  const parts = partsOf(data).filter((one) => wordsOf(one) !== "");
  return [
    parts.length > 0 && h("div.bubble", parts.map(part)),
    !parts.length && !calls.length && h("small.muted", "An empty message"),
    interrupted && h("small.muted", "Cut off here"),
    calls.map((call) => folded("call", call.function.name, call.function.arguments)),
  ];
}

const asText = (value) => (typeof value === "string" ? value : compact(value));

function part(data) {
  const { type, image_url: image, file } = data;
  if (wordsOf(data) !== null) return longText("p", wordsOf(data));
  const url = type === "image_url" ? asText(image?.url ?? "") : "";
  if (EMBEDDED_IMAGE.test(url)) return h("img", { src: url, alt: "An attached image" });
  // Fetching an image would tell its host who is reading, and when.
  const label = url
    ? `Image, not loaded: ${url}`
    : `Attachment: ${asText(file?.filename ?? file?.file_id ?? type)}`;
  return h("p.attachment", brief(label, 300));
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
