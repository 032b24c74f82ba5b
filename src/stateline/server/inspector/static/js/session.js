// A session's page: the conversation beside the memory, above the timeline.

import { Branch } from "./branch.js";
import { conversation } from "./conversation/conversation.js";
import { secrets } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { number } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { link } from "./lib/route.js";
import { blank, button, loading, status } from "./lib/widgets.js";
import { panel } from "./panel/panel.js";
import { timeline } from "./timeline/timeline.js";

export function sessionView(place, agent, { signal, reopen, onchange }) {
  const branch = new Branch(place, signal);
  const element = h("div.session", loading());
  let head = 0;

  branch.on("change", () => {
    if (!head)
      fill(
        element,
        header(branch, reopen),
        conversation(branch, agent),
        panel(branch, agent),
        timeline(branch, agent),
      );
    if (head !== branch.head) onchange();
    head = branch.head;
  });
  branch.on("redacted", reopen); // What the page has fetched so far has the text.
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
  function moveTo(at) {
    if (!branch.failure) branch.moveTo(at);
    return !branch.failure;
  }

  return { element, moveTo };
}

function header(branch, reopen) {
  const facts = h("div.facts");
  const presence = h("div.presence", { role: "status" });
  const toLatest = button("Back to latest", () => branch.seek(null), { kind: "small" });
  const reveal = button(secrets.revealed ? "Mask secrets" : "Reveal secrets", toggleSecrets, {
    kind: "small",
  });
  let said;

  function toggleSecrets() {
    secrets.revealed = !secrets.revealed;
    reopen();
  }

  function draw() {
    const { state, connected, live } = branch;
    fill(
      facts,
      h("span.chip", { title: "Branch" }, icon("branch"), h("span", branch.name)),
      status(state.status),
      state.node && h("span.fact", "at node ", h("b", state.node)),
      state.owner && h("span.fact", "owner ", h("b", state.owner)),
    );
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
  const title = h("h1", { title: branch.session }, branch.session);
  return h("header.top", title, facts, presence, toLatest, reveal);
}
