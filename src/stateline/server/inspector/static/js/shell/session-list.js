// The sidebar's lists: what awaits approval, and one page of sessions.

import { get } from "../lib/api.js";
import { arrange, fill, h, reusing } from "../lib/dom.js";
import { ago, number } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { link } from "../lib/route.js";
import { coalesced, debounced, poll } from "../lib/tasks.js";
import { blank, errorBox, form, iconButton, loading, status } from "../lib/widgets.js";

const PAGE = 25;

export function sessionList() {
  let cursors = [null]; // One for each page up to this one.
  let next = null;
  let selected = null;

  const text = h("input", {
    type: "search",
    "aria-label": "Filter by id or owner",
    placeholder: "Id or owner",
  });
  const options = ["", "running", "waiting", "idle"].map((value) => h("option", { value }, value || "all"));
  const state = h("select", { "aria-label": "Filter by status", onchange: () => turnTo([null]) }, options);
  const sessions = h("nav.rows", { "aria-label": "Sessions" }, loading());
  const calls = h("nav.rows", { "aria-label": "Awaiting approval" });
  const callCount = h("span.count");
  const title = h("span");
  const awaiting = h("section.awaiting", { hidden: true }, h("h2", title, callCount), calls);
  const back = iconButton("left", "Previous page", () => turnTo(cursors.slice(0, -1)));
  const onward = iconButton("right", "Next page", () => turnTo([...cursors, next]));
  const pageNumber = h("span");
  const pager = h("div.pager", { hidden: true }, back, pageNumber, onward);
  const error = errorBox();
  const [sessionRows, callRows] = [reusing(sessionRow), reusing(callRow)];

  const refresh = coalesced(async () => {
    const query = {
      text: text.value.trim() || null,
      status: state.value || null,
      after: cursors.at(-1),
      limit: PAGE,
    };
    try {
      const [page, pending] = await Promise.all([
        get(query.text ? "inspector/search" : "sessions", query),
        get("approvals"),
      ]);
      drawSessions(page, query);
      drawCalls(pending);
      error.show(null);
    } catch (problem) {
      error.show(problem);
    }
  });

  function drawSessions(page, query) {
    next = page.next;
    const rows = sessionRows(page.items.map((session) => ({ ...session, updated: ago(session.updated) })));
    arrange(sessions, rows.length ? rows : nothing(query, next));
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
    await refresh();
    sessions.scrollTop = 0;
  }

  function mark(id) {
    selected = id;
    for (const row of sessions.querySelectorAll("a")) row.ariaCurrent = row.dataset.id === id ? "page" : null;
  }

  function step(by) {
    const rows = [...sessions.querySelectorAll("a")];
    const row = rows[rows.findIndex((row) => row.ariaCurrent) + by];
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
    debounced(150, () => turnTo([null])),
  );
  poll(refresh);
  refresh();
  const filters = form("form.filters", openFirst, h("div.search", icon("search"), text), state);
  const element = h("div.lists", awaiting, h("h2", "Sessions"), filters, error, sessions, pager);
  return { element, refresh: debounced(200, refresh), mark, step, focus: () => text.focus() };
}

const sessionRow = ({ id, owner, status: word, version, updated }) =>
  h(
    "a",
    { href: link({ session: id }), "data-id": id, title: id },
    h("strong", id),
    word !== "idle" && status(word),
    h("small", [`v${number(version)}`, updated, owner].filter(Boolean).join(" · ")),
  );

const callRow = ({ session_id: session, branch, tool }) =>
  h(
    "a",
    { href: link({ session, branch }) },
    h("code", tool),
    h("span", branch === "main" ? session : `${session} / ${branch}`),
  );

function nothing({ text, status }, more) {
  if (more) return blank("search", "No match so far", "The next page searches older sessions.");
  if (text || status) return blank("search", "No session matches", "Try another id, owner or status.");
  return blank(
    "chat",
    "No sessions yet",
    "They appear here as they are created. Another agent’s are under its own --name.",
  );
}
