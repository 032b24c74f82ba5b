// The turns up to the version on show, newest first: their steps in time, and what they cost.

import { arrange, h, reusing } from "../lib/dom.js";
import { brief, count, duration, float, hueOf, number, price, textOf, tokensOf } from "../lib/format.js";
import { paced } from "../lib/tasks.js";
import { blank, button, errorBox, loading, status, verdict } from "../lib/widgets.js";

const PAGE = 10;

export function turns(branch) {
  const [list, error] = [h("div", loading()), errorBox()];
  const more = button("Earlier turns", () => load((limit = Math.min(limit + 2 * PAGE, 1000))), {
    kind: "link",
    hidden: true,
  });
  const element = h("div.turns", error, list, more);
  const elements = reusing((turn) => card(branch, turn));
  const empty = blank("clock", "No turns", "Each message or trigger starts one.");
  let limit = PAGE;

  const load = paced(async () => {
    if (!element.offsetWidth) return; // Prices are slow to look up, so they wait until the tab is open.
    try {
      const { items, next } = await branch.inspect("/turns", { at: branch.state.version, limit });
      arrange(list, items.length ? elements(items) : empty);
      more.hidden = next === null;
      error.show(null);
    } catch (problem) {
      error.show(problem);
    }
  });

  branch.on("change", load);
  new ResizeObserver(load).observe(element);
  return element;
}

function card(branch, { input, author, status: word, seconds, usage, steps, verdicts, version }) {
  const title = input
    ? brief(textOf(input), 120)
    : word === "blocked"
      ? "Blocked input"
      : `Continued by ${author}`;
  const { input_tokens: read, output_tokens: written, cached_tokens: cached } = usage;
  const tokens =
    read + written > 0 &&
    `${number(read)} tokens in${cached ? ` (${number(cached)} cached)` : ""}, ${number(written)} out`;
  return h(
    "section.turn",
    { "aria-label": `Turn: ${title}` },
    h(
      "header",
      h("button", { title, onclick: () => branch.seek(version) }, title),
      word !== "done" && status(word),
    ),
    h("p.muted", [duration(float(seconds)), tokens, price(usage)].filter(Boolean).join(" · ")),
    verdicts.map(verdict),
    steps.map((one) => step(branch, one, float(seconds) || 1)),
  );
}

function step(branch, { author, model, via, version, start, seconds, usage }, whole) {
  const name = [...via, model ?? author.replace(/^tool:/, "")].join(" › ");
  const spent = tokensOf(usage) > 0 && [count(tokensOf(usage), "token"), price(usage)].join(" · ");
  const style = { "--start": float(start) / whole, "--length": float(seconds) / whole };
  return h(
    version ? "button.step" : "div.step",
    { title: [name, spent].filter(Boolean).join("\n"), onclick: version && (() => branch.seek(version)) },
    h("span", name),
    h("span.span", h("i", { class: hueOf(author), style })),
    h("span.muted", duration(float(seconds))),
  );
}
