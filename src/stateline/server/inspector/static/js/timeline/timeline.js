// The dock below: controls, the branches with the scrubber, the log, and the commit on show.

import { fill, h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { bind } from "../lib/keys.js";
import { button, iconButton } from "../lib/widgets.js";
import { compare, fork, rewind } from "./actions.js";
import { commitDetail } from "./commit.js";
import { lanes } from "./lanes.js";
import { log } from "./log.js";

let folded = false; // It stays so from one session to the next.

export function timeline(branch, agent) {
  const step = (by) => () => branch.seek(branch.version + by);
  const first = iconButton("first", "First version", () => branch.seek(1));
  const back = iconButton("left", "Previous version", step(-1));
  const onward = iconButton("right", "Next version", step(1));
  const position = h("span.position");
  const forking = button("Fork", () => fork(branch), { kind: "small", symbol: "branch" });
  const rewinding = button("Rewind", () => rewind(branch), { kind: "small", symbol: "rewind" });
  const comparing = button("Compare", () => compare(branch), { kind: "small", symbol: "columns" });
  const folder = iconButton("down", "Show or hide the commits", () => fold(!folded));
  const commits = h("div.commits", log(branch), commitDetail(branch));

  function fold(wanted) {
    commits.hidden = folded = wanted;
    folder.setAttribute("aria-expanded", !folded);
  }

  function draw() {
    const { version, head } = branch;
    fill(position, h("b", `v${number(version)}`), ` of ${number(head)}`);
    comparing.hidden = branch.family.length < 2;
    first.disabled = back.disabled = version === 1;
    onward.disabled = rewinding.disabled = version === head;
    rewinding.title = rewinding.disabled ? "Choose an earlier version first" : "";
  }

  fold(folded);
  branch.on("seek", draw);
  branch.watch(draw);
  const keys = {
    ArrowLeft: ["Previous version", step(-1)],
    ArrowRight: ["Next version", step(1)],
    l: ["Latest version", () => branch.seek(null)],
    t: ["Show or hide the commits", () => folder.click()],
    ...(agent && {
      f: ["Fork from this version", () => forking.click()],
      r: ["Rewind to this version", () => rewinding.click()],
    }),
  };
  bind(keys, branch.signal);
  const bar = h(
    "header",
    h("h2", "Timeline"),
    first,
    back,
    onward,
    position,
    comparing,
    agent && [forking, rewinding],
    folder,
  );
  return h("section.timeline", { "aria-label": "Timeline" }, bar, lanes(branch), commits);
}
