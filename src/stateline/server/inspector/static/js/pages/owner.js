// An owner's page: their shared memory, their sessions, what those cost, and Forget.

import { get, request } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { drawing, fill, h } from "../lib/dom.js";
import { ago, count, number, price } from "../lib/format.js";
import { entries, pretty } from "../lib/json.js";
import { link } from "../lib/route.js";
import { coalesced, poll } from "../lib/tasks.js";
import { author, blank, button, errorBox, labelled, loading, longText, table } from "../lib/widgets.js";
import { sessionRow } from "../shell/rows.js";
import { secretsSwitch } from "../shell/secrets.js";
import { summary } from "../timeline/summary.js";

export function ownerPage(owner, agent, { signal, onchange }) {
  const path = `owners/${encodeURIComponent(owner)}`;
  const [shared, sessions, cost] = [1, 2, 3].map(() => h("div.stack", loading()));
  const error = errorBox();
  const sheet = (title, body) => h("section.sheet", { "aria-label": title }, h("h2", title), body);
  const content = h(
    "div.content",
    error,
    sheet("Shared memory", shared),
    sheet("Sessions", sessions),
    sheet("Cost", cost),
  );
  const [drawShared, drawCost] = [drawing(shared, sharedMemory), drawing(cost, costs)];
  const drawSessions = drawing(sessions, ({ items, next }) => [
    items.length
      ? h(
          "nav.rows",
          { "aria-label": "Their sessions" },
          items.map((one) => sessionRow({ ...one, owner: null })),
        )
      : h("p.muted", "They have none."),
    next && button("More sessions", () => load(pages++), { kind: "link" }),
  ]);
  let [pages, priced] = [1, null];

  async function listed() {
    const all = { items: [], next: null };
    for (let page = 0; page < pages && (!page || all.next); page++) {
      const { items, next } = await get("inspector/search", { owner, after: all.next });
      Object.assign(all, { items: [...all.items, ...items], next });
    }
    return all;
  }

  const load = coalesced(async () => {
    try {
      const [state, log, page] = await Promise.all([
        get(path),
        get(`${path}/history`, { order: "desc", limit: 5 }),
        listed(),
      ]);
      drawShared({ memory: state.memory, commits: log.items.filter(({ version }) => version > 1) });
      drawSessions({ ...page, items: page.items.map((one) => ({ ...one, updated: ago(one.updated) })) });
      // Adding up reads all their logs, so it is done again only when one has grown.
      const stamp = page.items.map(({ id, version }) => [id, version]).join();
      if (stamp !== priced) drawCost((await get("usage", { owner })).items);
      priced = stamp;
      error.show(null);
    } catch (problem) {
      error.show(problem);
    }
  });

  function forget() {
    const name = h("input", { autocomplete: "off", spellcheck: "false" });
    const warning = h(
      "p.muted",
      "This erases all their sessions, with every branch, and their shared memory. It cannot be undone. What they wrote to the app’s memory stays.",
    );
    const erase = async () => {
      if (name.value !== owner) throw new Error(`Type ${owner} to confirm.`);
      const { sessions } = await request("DELETE", path);
      fill(
        content,
        blank(
          "lock",
          `${owner} is forgotten`,
          `Erased: ${count(sessions, "session")} and the shared memory.`,
        ),
      );
      onchange();
    };
    ask(`Forget ${owner}`, [warning, labelled("The owner’s name", name)], "Forget", erase, "danger");
  }

  poll(load, signal);
  load();
  const top = h(
    "header.top",
    h("h1", owner),
    h("div.facts", h("span.status", "owner")),
    secretsSwitch(),
    agent && button("Forget", forget, { kind: "danger" }),
  );
  return h("div.page", top, content);
}

function sharedMemory({ memory, commits }) {
  const fields = entries(memory).map(([name, value]) => [h("dt", name), longText("dd", pretty(value))]);
  const rows = commits.map((commit) => [
    author(commit.author),
    summary({ ...commit, replaced: [] }),
    commit.session_id && h("a.link", { href: link({ session: commit.session_id }) }, commit.session_id),
  ]);
  return [
    fields.length ? h("dl.details", fields) : h("p.muted", "No field is shared, or none has been written."),
    rows.length > 0 && table("Latest changes", ["Changed by", "Change", "In session"], rows),
  ];
}

function costs(groups) {
  if (!groups.length) return h("p.muted", "No model has been asked.");
  const rows = groups.map((one) => [
    one.key ?? "Not recorded",
    ...[one.requests, one.input_tokens, one.output_tokens].map(number),
    price(one),
  ]);
  return table("Cost by model", ["Model", "Requests", "Tokens in", "Tokens out", "Cost"], rows);
}
