// A session's page: the conversation beside the memory, above the timeline.

import { Branch } from "./branch.js";
import { conversation } from "./conversation/conversation.js";
import { drawing, fill, h } from "./lib/dom.js";
import { number } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { link } from "./lib/route.js";
import { blank, button, elided, loading, status } from "./lib/widgets.js";
import { panel } from "./panel/panel.js";
import { secretsSwitch } from "./shell/secrets.js";
import { timeline } from "./timeline/timeline.js";

export function sessionView(place, agent, { signal, reopen, onchange }) {
  const branch = new Branch(place, signal);
  const element = h("div.session", loading());
  let [head, talk] = [0, null];

  branch.on("change", () => {
    if (!talk) {
      talk = conversation(branch, agent, place.message);
      fill(
        element,
        header(branch, talk.toSource),
        talk.element,
        panel(branch, agent),
        timeline(branch, agent),
      );
    }
    if (head !== branch.head) onchange();
    head = branch.head;
  });
  branch.on("outdated", reopen);
  branch.on("connection", () => {
    if (!head && !branch.connected)
      fill(element, blank("alert", "The server cannot be reached", "Retrying…"));
  });
  branch.on("failure", () => {
    const elsewhere = branch.at !== null || branch.name !== "main";
    const toMain =
      elsewhere && h("a.button", { href: link({ session: place.session }) }, "Go to the latest on main");
    fill(
      element,
      blank("alert", "This cannot be shown", branch.failure.message, button("Try again", reopen), toMain),
    );
  });

  /** Whether this view could do it. */
  function moveTo({ at, message }) {
    if (branch.failure || !talk || (message !== null && at !== branch.at)) return false;
    if (message === null) branch.moveTo(at);
    else talk.jumpTo({ slot: message });
    return true;
  }

  return { element, moveTo };
}

function header(branch, toSource) {
  const facts = h("div.facts");
  const presence = h("div.presence", { role: "status" });
  const toLatest = button("Back to latest", () => branch.seek(null), { kind: "small" });
  const drawFacts = drawing(facts, ({ word, node, role, owner }) => [
    h("span.chip", icon("branch"), elided(branch.name)),
    status(word),
    role !== "main" && h("span.fact", "role ", h("b", role)),
    node && h("span.fact", "at node ", h("b", node)),
    owner && h("a.fact", { href: link({ owner }) }, "owner ", h("b", owner)),
  ]);
  let said;

  function draw() {
    const { state, connected, live } = branch;
    const { status: word, node, role, owner } = state;
    drawFacts({ word, node, role, owner });
    const text = !connected
      ? "Disconnected. Retrying…"
      : live
        ? "Live"
        : `Viewing version ${number(state.version)}`;
    presence.dataset.state = !connected ? "lost" : live ? "live" : "past";
    if (text !== said) fill(presence, (said = text));
    toLatest.hidden = live;
  }

  branch.on("connection", draw);
  branch.watch(draw);
  return h(
    "header.top",
    h("h1", { title: branch.session }, branch.session),
    facts,
    presence,
    toLatest,
    toSource,
    secretsSwitch(),
  );
}
