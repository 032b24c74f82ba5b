// The sidebar's lists: what waits or is behind, one page of sessions, and the messages that a search found.

import { get } from "../lib/api.js";
import { arrange, fill, h, reusing } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { coalesced, debounced, poll } from "../lib/tasks.js";
import { blank, errorBox, form, iconButton, loading } from "../lib/widgets.js";
import { queryOf } from "./query.js";
import { callRow, hitRow, sessionRow } from "./rows.js";

export function sessionList() {
  let cursors = [null]; // One for each page up to this one.
  let next = null;
  let selected = null;

  const text = h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Words, id or key=value",
    title: "Words of a message, part of an id or owner, or a value such as order.status=late",
  });
  const options = ["", "running", "waiting", "idle"].map((value) => h("option", { value }, value || "all"));
  const state = h("select", { "aria-label": "Filter by status", onchange: () => turnTo([null]) }, options);
  const sessions = h("nav.rows", { "aria-label": "Sessions" }, loading());
  const calls = h("nav.rows", { "aria-label": "Awaiting approval" });
  const hits = h("nav.rows", { "aria-label": "Messages found" });
  const found = h("section", { hidden: true }, h("h2", "Messages"), hits);
  const results = h("div.results", sessions, found);
  const behind = h("a.behind", { href: "#deliveries", hidden: true });
  const callCount = h("span.count");
  const title = h("span");
  const awaiting = h("section.awaiting", { hidden: true }, h("h2", title, callCount), calls);
  const back = iconButton("left", "Previous page", () => turnTo(cursors.slice(0, -1)));
  const onward = iconButton("right", "Next page", () => turnTo([...cursors, next]));
  const pageNumber = h("span");
  const pager = h("div.pager", { hidden: true }, back, pageNumber, onward);
  const [error, searchError] = [errorBox(), errorBox()];
  const [sessionRows, callRows] = [reusing(sessionRow), reusing(callRow)];

  const refresh = coalesced(async () => {
    const { query, match } = queryOf(text.value);
    Object.assign(query, { status: state.value || null, after: cursors.at(-1) });
    try {
      const [page, pending, deliveries] = await Promise.all([
        get("inspector/search", query),
        get("approvals"),
        get("deliveries"),
      ]);
      drawSessions(page, query, match);
      drawDeliveries(deliveries.items);
      drawCalls(pending);
      error.show(null);
    } catch (problem) {
      error.show(problem);
    }
  });

  /** A search of the words may read every log, so only typing starts one, and not the poll. */
  const search = coalesced(async () => {
    const { text: words } = queryOf(text.value).query;
    try {
      const { items } = words && !state.value ? await get("inspector/hits", { text: words }) : { items: [] };
      fill(hits, items.map(hitRow));
      found.hidden = !items.length;
      searchError.show(null);
    } catch (problem) {
      searchError.show(problem);
    }
  });

  /** A delivery that has not failed is mostly done within a moment, so only failures stand out. */
  function drawDeliveries(items) {
    const failed = items.filter(({ error }) => error).length;
    behind.hidden = !items.length;
    behind.classList.toggle("bad", failed > 0);
    fill(behind, failed ? "Deliveries that fail" : "Deliveries behind", h("b", failed || items.length));
  }

  function drawSessions(page, query, match) {
    next = page.next;
    const rows = sessionRows(
      page.items.map((session) => ({ ...session, match, updated: ago(session.updated) })),
    );
    arrange(sessions, rows.length ? rows : nothing(query, match, next));
    back.disabled = cursors.length === 1;
    onward.disabled = !next;
    pager.hidden = back.disabled && onward.disabled;
    fill(pageNumber, `Page ${cursors.length}`);
    mark(selected);
  }

  function drawCalls({ items, next }) {
    awaiting.hidden = !items.length;
    calls.ariaLabel = items.some(({ kind }) => kind === "answer") ? "Awaiting a reply" : "Awaiting approval";
    fill(title, calls.ariaLabel);
    fill(callCount, `${items.length}${next ? "+" : ""}`);
    arrange(calls, callRows(items));
  }

  async function turnTo(wanted) {
    cursors = wanted;
    back.disabled = onward.disabled = true;
    await Promise.all([refresh(), cursors.length === 1 && search()]);
    results.scrollTop = 0;
  }

  function mark(id) {
    selected = id;
    for (const row of sessions.querySelectorAll("a")) row.ariaCurrent = row.dataset.id === id ? "page" : null;
    for (const row of hits.children) row.ariaCurrent = id && row.hash === location.hash ? "page" : null;
  }

  function step(by) {
    const rows = [...results.querySelectorAll("a")];
    const row = rows[rows.findLastIndex((row) => row.ariaCurrent) + by];
    row?.focus();
    row?.click();
  }

  async function openFirst() {
    await turnTo([null]);
    mark(null);
    step(1);
  }

  text.addEventListener(
    "input",
    debounced(250, () => turnTo([null])),
  );
  poll(refresh);
  refresh();
  const filters = form("form.filters", openFirst, h("div.search", icon("search"), text));
  const element = h(
    "div.lists",
    awaiting,
    behind,
    h("h2", "Sessions", state),
    filters,
    error,
    searchError,
    results,
    pager,
  );
  return {
    element,
    refresh: debounced(200, refresh),
    reload: () => turnTo([null]),
    mark,
    step,
    focus: () => text.focus(),
  };
}

function nothing({ text, status }, match, more) {
  if (more) return blank("search", "No match so far", "The next page searches older sessions.");
  if (text || match || status)
    return blank(
      "search",
      "No session matches",
      "Try other words, or a whole value such as order.status=late.",
    );
  return blank(
    "chat",
    "No sessions yet",
    "They appear here as they are created. Another agent’s are under its own --name.",
  );
}
