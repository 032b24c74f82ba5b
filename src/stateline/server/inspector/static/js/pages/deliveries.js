// The deliveries that are behind, with the ways to move one on that has failed.

import { get, request } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { arrange, drawing, h, reusing } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { compact } from "../lib/json.js";
import { link } from "../lib/route.js";
import { coalesced, poll } from "../lib/tasks.js";
import { button, errorBox, status } from "../lib/widgets.js";

export const deliveriesPage = (agent, signal) =>
  h(
    "div.page",
    h(
      "header.top",
      h("h1", "Deliveries"),
      h("span.fact", "What durable handlers have yet to hear, failures first."),
    ),
    h("div.content", deliveries(agent, null, signal)),
  );

/** Those of one session, or with null, of all. */
export function deliveries(agent, session, signal) {
  const [list, failure, error] = [h("ul.items", { "aria-label": "Deliveries" }), errorBox(), errorBox()];
  const element = h("div", failure, error, list);
  // A row outlasts each new attempt, so that its buttons keep the focus.
  const elements = reusing(row, (one) => compact([one.name, origin(one).source, one.version]));

  const load = coalesced(async () => {
    if (!element.offsetWidth) return;
    try {
      const { items, names } = await get("deliveries", { session_id: session });
      const none = names.length ? "None is behind." : "There is no durable handler.";
      const rows = elements(items);
      rows.forEach((one, index) => one.show(items[index]));
      arrange(list, rows.length ? rows : h("li.muted", none));
      failure.show(null);
    } catch (problem) {
      failure.show(problem);
    }
  });

  function row(delivery) {
    const { name, version } = delivery;
    const { source } = origin(delivery);
    const post = (verb, body) =>
      request("POST", `deliveries/${encodeURIComponent(name)}/${verb}`, { body }).then(load);
    const warning = h(
      "p.muted",
      `The handler ${name} will never hear of this commit, and goes on with the next.`,
    );
    const skip = () =>
      ask(`Skip version ${version}`, warning, "Skip", () => post("skip", { ...source, version }));
    const retry = () => error.attempt(() => post("retry", source));
    const [facts, actions] = [h("div"), h("span.actions")];
    const draw = drawing(facts, described);
    actions.append(button("Retry", retry, { kind: "small" }), button("Skip", skip, { kind: "small" }));
    function show(now) {
      draw(now);
      actions.hidden = !(agent && now.error);
    }
    return Object.assign(h("li", facts, actions), { show });
  }

  poll(load, signal);
  new ResizeObserver(load).observe(element);
  return element;
}

function described(delivery) {
  const { name, version, behind, running, attempts, error } = delivery;
  const { place, title } = origin(delivery);
  const where = `v${version} of ${title}`;
  return [
    h("p", h("b", name), " ", running ? status("running") : error && status("failed")),
    h(
      "p.muted",
      `${count(behind, "commit")} behind, at `,
      place ? h("a.link", { href: link(place) }, where) : where,
      attempts > 0 && `, after ${count(attempts, "attempt")}`,
    ),
    error && h("code.bad", error),
  ];
}

function origin({ scope, owner, session_id: session, branch, version }) {
  if (scope === "app") return { source: { app: true }, title: "the app’s memory" };
  if (scope) return { source: { owner }, place: { owner }, title: `${owner}’s memory` };
  const title = branch === "main" ? session : `${session} / ${branch}`;
  return { source: { session_id: session, branch }, place: { session, branch, at: version }, title };
}
