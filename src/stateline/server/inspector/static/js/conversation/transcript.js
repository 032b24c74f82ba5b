// The messages, as a window that slides while you scroll. However long the session, the page holds only a few.

import { arrange, h, reusing } from "../lib/dom.js";
import { same } from "../lib/json.js";
import { bind } from "../lib/keys.js";
import { coalesced } from "../lib/tasks.js";
import { blank, button, iconButton, loading } from "../lib/widgets.js";
import { message } from "./message.js";
import { childOpener } from "./sub-agent.js";

const PAGE = 30;
const WINDOW = 150;
const MARGIN = 900; // Pixels from an end of the window at which more is fetched.

let source = false; // Whether replies are shown unformatted. It stays so from one session to the next.

/** It opens at the message in `slot`, or else at the end. */
export function transcript(branch, agent, slot) {
  let rows = [];
  let [earlier, later] = [false, false]; // Whether there are messages beyond each end.
  let loaded = null; // The `stamp()` of the rows.
  let jump = slot === null ? "end" : { slot };
  let sought = null; // The slot of the message that a search led to.
  let pinned = true;
  let replies = []; // Those that are still being written.
  let working = false;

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
  const elements = reusing((data) => message(data, childOpener(branch)));
  const busy = h("p.working", "Working…");
  const toSource = iconButton("code", "Show the source of replies", switchSource);
  toSource.ariaPressed = source;

  // A sub-agent's start is no commit of this branch, but it changes the pulse.
  const stamp = () => `${branch.state.version} ${branch.live && branch.pulse.stamp}`;

  const below = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  // On a very tall screen both ends can be near, and sliding one way would undo the other for ever.
  const cramped = () => rows.length === WINDOW && below() < 2 * MARGIN;
  const fetchPage = (at, query) => branch.inspect("/messages", { at, limit: PAGE, ...query });

  const update = coalesced(async () => {
    try {
      while (!branch.signal.aborted && (await step()));
    } catch (error) {
      loaded = null; // So that the next change loads it again.
      branch.report(error);
    }
  });

  /** Does the next thing that the window needs, and says whether there was one. */
  async function step() {
    const [at, now] = [branch.state.version, stamp()];
    const [edge, stale] = [jump, now !== loaded];
    jump = null;
    if (edge === "start") await readFrom(at, 0, PAGE, true);
    else if (edge === "end" || (!edge && stale && !rows.length)) await readEnd(at);
    else if (edge) await readAround(at, edge.slot);
    else if (stale && pinned) await followEnd(at);
    else if (stale) await readAgain(at);
    else if (earlier && scroller.scrollTop < MARGIN && !cramped()) await readEarlier(at);
    else if (later && below() < MARGIN) await readLater(at);
    else return false;
    loaded = now;
    return scroller.clientHeight > 0;
  }

  async function readEnd(at) {
    const { items, next } = await fetchPage(at);
    [rows, earlier, later, pinned] = [items, next !== null, false, true];
    draw();
  }

  async function followEnd(at) {
    const { items, next } = await fetchPage(at);
    noticeScroll();
    if (!pinned) return readAgain(at); // The reader scrolled up while this was on its way.
    [rows, earlier, later] = [items, next !== null, false];
    draw();
  }

  const readAgain = (at) => readFrom(at, rows[0].slot, Math.min(rows.length + PAGE, WINDOW));

  async function readAround(at, wanted) {
    [sought, earlier] = [wanted, true];
    await readFrom(at, Math.max(wanted - PAGE / 2, 0), PAGE);
    list.querySelector(".sought")?.scrollIntoView({ block: "center" });
    lastTop = scroller.scrollTop;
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

    const atEnd = branch.live && !later;
    const unstored = atEnd ? replies.filter(({ id }) => !rows.some((row) => row.id === id)) : [];
    const shown = [...rows, ...unstored.map((reply) => ({ ...reply, streaming: true }))];
    const written = new Set(branch.live ? [] : branch.commit.messages.map(({ id }) => id));
    const children = elements(shown.map((data) => (data.role === "assistant" ? { ...data, source } : data)));
    children.forEach((child, index) => {
      child.classList.toggle("current", written.has(shown[index].id));
      child.classList.toggle("sought", shown[index].slot === sought);
    });
    arrange(list, children.length ? children : empty, atEnd && working && !unstored.length && busy);

    // Most browsers keep the anchor in place themselves, which does not interrupt a fling.
    const moved = anchor?.isConnected ? anchor.getBoundingClientRect().top - was : 0;
    if (pinned) scroller.scrollTop = scroller.scrollHeight;
    else if (Math.abs(moved) >= 1) scroller.scrollTop += moved;
    lastTop = scroller.scrollTop;
    drawButtons();
  }

  function drawButtons() {
    toEnd.hidden = pinned;
    toStart.hidden = pinned || !(earlier || scroller.scrollTop > 0);
  }

  let lastTop = 0;
  /** Only scrolling up lets go of the end, which also recedes when a message or a card arrives. */
  function noticeScroll() {
    const moved = scroller.scrollTop - lastTop;
    if (moved < 0) pinned &&= below() < 2;
    else if (moved > 0) pinned ||= !later && below() < 24;
    lastTop = scroller.scrollTop;
  }

  function onscroll() {
    noticeScroll();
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

  function switchSource() {
    toSource.ariaPressed = source = !source;
    draw();
  }

  branch.on("pulse", async () => {
    const { pulse } = branch;
    await update(); // A reply that has left the pulse is then among the rows.
    if (same(pulse.replies, replies) && working === Boolean(pulse.turn)) return;
    [replies, working] = [pulse.replies, Boolean(pulse.turn)];
    noticeScroll();
    draw();
  });

  const placeOf = () => (branch.live ? "latest" : branch.state.version);
  let place = placeOf();
  branch.watch(() => {
    const now = placeOf();
    if (now !== place) jump = "end"; // A seek shows what was said then. A new commit leaves the reader be.
    place = now;
    update();
  });
  const resized = new ResizeObserver(() => pinned && (scroller.scrollTop = scroller.scrollHeight));
  for (const element of [scroller, list]) resized.observe(element);
  bind({ m: ["Format replies, or show their source", switchSource] }, branch.signal);
  return {
    element: h("div.transcript", scroller, h("div.jumps", toStart, toEnd)),
    focus: () => scroller.focus(),
    jumpTo,
    toSource,
  };
}
