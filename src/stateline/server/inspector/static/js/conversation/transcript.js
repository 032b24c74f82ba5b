// The messages, as a window that slides while you scroll. However long the session, the page holds only a few.

import { arrange, h, reusing } from "../lib/dom.js";
import { coalesced } from "../lib/tasks.js";
import { blank, button, loading } from "../lib/widgets.js";
import { message } from "./message.js";

const PAGE = 30;
const WINDOW = 150;
const MARGIN = 900; // Pixels from an end of the window at which more is fetched.

export function transcript(branch, agent) {
  let rows = [];
  let [earlier, later] = [false, false]; // Whether there are messages beyond each end.
  let version = 0;
  let jump = "end";
  let pinned = true;
  const drafts = new Map(); // Replies that are still streaming, by message id.

  const list = h("div.messages", loading());
  const scroller = h(
    "div.scroller",
    { tabindex: 0, role: "group", "aria-label": "Messages", onscroll, onkeydown },
    list,
  );
  const toStart = button("Start", () => jumpTo("start"), {
    kind: "small",
    hidden: true,
    title: "Go to the first message",
  });
  const toEnd = button("End", () => jumpTo("end"), {
    kind: "small",
    hidden: true,
    title: "Go to the last message",
  });
  const empty = blank(
    "chat",
    "No messages",
    agent ? "Write below to start the conversation." : "Nothing had been said by this version.",
  );
  const elements = reusing(message);

  const below = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  // On a very tall screen both ends can be near, and sliding one way would undo the other for ever.
  const cramped = () => rows.length === WINDOW && below() < 2 * MARGIN;
  const fetchPage = (at, query) => branch.get("/messages", { at, limit: PAGE, ...query }, "inspector/");

  const update = coalesced(async () => {
    try {
      while (!branch.signal.aborted && (await step()));
    } catch (error) {
      version = 0; // So that the next change loads it again.
      branch.report(error);
    }
  });

  /** Does the next thing that the window needs, and says whether there was one. */
  async function step() {
    const at = branch.state.version;
    const [edge, stale] = [jump, at !== version];
    jump = null;
    if (edge === "start") await readFrom(at, 0, PAGE, true);
    else if (edge || (stale && (pinned || !rows.length))) await readEnd(at);
    else if (stale) await readFrom(at, rows[0].slot, Math.min(rows.length + PAGE, WINDOW));
    else if (earlier && scroller.scrollTop < MARGIN && !cramped()) await readEarlier(at);
    else if (later && below() < MARGIN) await readLater(at);
    else return false;
    version = at;
    return scroller.clientHeight > 0;
  }

  async function readEnd(at) {
    const { items, next } = await fetchPage(at);
    [rows, earlier, later, pinned] = [items, next !== null, false, true];
    draw();
  }

  async function readFrom(at, start, limit, fromTop) {
    const { items, next } = await fetchPage(at, { start, limit });
    if (!items.length) return readEnd(at); // They were rewound away.
    [rows, earlier, later, pinned] = [items, earlier && start > 0, next !== null, false];
    draw();
    if (fromTop) scroller.scrollTop = 0;
  }

  async function readEarlier(at) {
    const { items, next } = await fetchPage(at, { end: rows[0].slot });
    const all = [...items, ...rows];
    [rows, earlier, later] = [all.slice(0, WINDOW), next !== null, later || all.length > WINDOW];
    draw();
  }

  async function readLater(at) {
    const { items, next } = await fetchPage(at, { start: rows.at(-1).slot + 1 });
    const all = [...rows, ...items];
    [rows, earlier, later] = [all.slice(-WINDOW), earlier || all.length > WINDOW, next !== null];
    draw();
  }

  function draw() {
    const { top } = scroller.getBoundingClientRect();
    const anchor = [...list.children].find((child) => child.getBoundingClientRect().bottom > top);
    const was = anchor?.getBoundingClientRect().top;

    for (const { id } of rows) drafts.delete(id);
    const streaming = branch.live && !later ? [...drafts] : [];
    const shown = [
      ...rows,
      ...streaming.map(([id, content]) => ({ id, role: "assistant", content, streaming: true })),
    ];
    const written = new Set(branch.live ? [] : branch.commit.messages.map(({ id }) => id));
    const children = elements(shown);
    children.forEach((child, index) => child.classList.toggle("current", written.has(shown[index].id)));
    arrange(list, children.length ? children : empty);

    // Most browsers keep the anchor in place themselves, which does not interrupt a fling.
    const moved = anchor?.isConnected ? anchor.getBoundingClientRect().top - was : 0;
    if (pinned) scroller.scrollTop = scroller.scrollHeight;
    else if (Math.abs(moved) >= 1) scroller.scrollTop += moved;
    drawButtons();
  }

  function drawButtons() {
    toEnd.hidden = pinned;
    toStart.hidden = pinned || !(earlier || scroller.scrollTop > 0);
  }

  let lastTop = 0;
  function onscroll() {
    // Only scrolling up lets go of the end. It also recedes when a message or a card arrives.
    pinned = !later && (below() < 24 || (pinned && scroller.scrollTop >= lastTop));
    lastTop = scroller.scrollTop;
    drawButtons();
    update();
  }

  function onkeydown(event) {
    const edge = { Home: "start", End: "end" }[event.key];
    if (!edge) return;
    event.preventDefault();
    jumpTo(edge);
  }

  function jumpTo(edge) {
    jump = edge;
    return update();
  }

  function stream(id, text) {
    drafts.set(id, (drafts.get(id) ?? "") + text);
    draw();
  }

  async function endStream(ids) {
    await update();
    for (const id of ids) drafts.delete(id);
    draw();
  }

  let place;
  branch.watch(() => {
    const now = branch.live ? "latest" : branch.state.version;
    if (now !== place) jump = "end"; // A seek shows what was said then. A new commit leaves the reader be.
    place = now;
    update();
  });
  new ResizeObserver(() => pinned && (scroller.scrollTop = scroller.scrollHeight)).observe(scroller);
  return {
    element: h("div.transcript", scroller, h("div.jumps", toStart, toEnd)),
    jumpTo,
    stream,
    endStream,
  };
}
