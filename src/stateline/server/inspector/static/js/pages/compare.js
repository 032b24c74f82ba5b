// Two branches side by side: where their memories differ, and what was said on each alone.

import { message } from "../conversation/message.js";
import { childOpener } from "../conversation/sub-agent.js";
import { get, request } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { drawing, h } from "../lib/dom.js";
import { textOf } from "../lib/format.js";
import { compact, dotted } from "../lib/json.js";
import { differences } from "../lib/merge.js";
import { go, link } from "../lib/route.js";
import { coalesced, poll } from "../lib/tasks.js";
import { button, elided, errorBox, iconButton, loading, longText, table } from "../lib/widgets.js";
import { secretsSwitch } from "../shell/secrets.js";

const MESSAGES = 200;

export function comparePage({ session, branch: ours, compare: theirs }, agent, signal) {
  const path = `sessions/${encodeURIComponent(session)}`;
  const [body, choices, error] = [h("div.stack", loading()), h("div.pair"), errorBox()];
  const reader = (branch) => ({
    get: (suffix, query) => get(path + suffix, { branch, ...query }),
    inspect: (suffix, query) => get(`inspector/${path}${suffix}`, { branch, ...query }),
  });
  const open = (branch, compare) => go({ session, branch, compare });

  async function side(name) {
    const state = await get(path, { branch: name, last: 0 });
    const { items, next } = await reader(name).inspect("/messages", { at: state.version, limit: MESSAGES });
    return { name, state, messages: items, from: next ?? 0 };
  }

  const drawChoices = drawing(choices, (names) => {
    const choice = (label, chosen, onchoose) =>
      h(
        "select",
        { "aria-label": label, onchange: ({ target }) => onchoose(target.value) },
        names.map((name) => h("option", { value: name, selected: name === chosen }, name)),
      );
    return [
      choice("Left branch", ours, (name) => open(name, theirs)),
      iconButton("columns", "Swap the branches", () => open(theirs, ours)),
      choice("Right branch", theirs, (name) => open(ours, name)),
    ];
  });

  const drawBody = drawing(body, ([left, right]) => {
    const column = (own, other) => {
      const { messages, complete } = onlyOn(own, other);
      return h(
        "section.sheet",
        { "aria-label": `Only on ${own.name}` },
        h(
          "h2",
          h(
            "a.link",
            { href: link({ session, branch: own.name }) },
            `Only on ${own.name}, at v${own.state.version}`,
          ),
        ),
        h(
          "div.messages",
          !complete && h("p.muted", `Only the last ${MESSAGES} messages are compared.`),
          messages.length
            ? messages.map((data) => message(data, childOpener(reader(own.name))))
            : h("p.muted", "No messages."),
        ),
      );
    };
    return [memories(left, right), h("div.sides", column(left, right), column(right, left))];
  });

  const load = coalesced(async () => {
    try {
      const [{ items }, ...sides] = await Promise.all([
        reader(ours).get("/branches"),
        side(ours),
        side(theirs),
      ]);
      drawChoices(items.map(({ name }) => name));
      drawBody(sides);
      error.show(null);
    } catch (problem) {
      error.show(problem);
    }
  });

  function merge() {
    const about = `One commit brings what ${theirs} changed in its memory into ${ours}. Messages, config and shared memory stay behind. If both changed a value, nothing is merged.`;
    ask(`Merge ${theirs} into ${ours}`, h("p.muted", about), "Merge", async () => {
      const options = { query: { branch: ours, last: 0 }, body: { branch: theirs, author: "inspector" } };
      await request("POST", `${path}/merge`, options);
      go({ session, branch: ours });
    });
  }

  poll(load, signal);
  load();
  const top = h(
    "header.top",
    h("h1", h("a", { href: link({ session, branch: ours }) }, session)),
    h("div.facts", h("span.fact", "Two branches, each at its latest version")),
    secretsSwitch(),
    agent && ours !== theirs && button("Merge right into left", merge, { kind: "primary" }),
  );
  return h("div.page", top, h("div.content", choices, error, body));
}

function memories(left, right) {
  const cell = (value) =>
    value === undefined ? h("span.muted", "absent") : longText("code", compact(value), 500);
  const rows = differences(left.state.memory, right.state.memory).map(([path, a, b]) => [
    h("code", dotted(path)),
    cell(a),
    cell(b),
  ]);
  const content = rows.length
    ? table("Differences", ["Path", elided(left.name), elided(right.name)], rows)
    : h("p.muted", "The two memories are the same.");
  return h("section.sheet", h("h2", "Memory"), h("div.stack", content));
}

/** A message from before the other side's page may be on both, so it is left out. */
function onlyOn(own, other) {
  const known = new Map(other.messages.map((data) => [data.id, textOf(data)]));
  const shared = own.messages.some(({ id }) => known.has(id));
  const isOwn = (data) => known.get(data.id) !== textOf(data) && !(shared && data.slot < other.from);
  return { messages: own.messages.filter(isOwn), complete: shared || !(own.from || other.from) };
}
