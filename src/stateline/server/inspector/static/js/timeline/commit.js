// The commit on show: who made it, and its diff.

import { changeLines } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { count, dateTime, number } from "../lib/format.js";
import { link } from "../lib/route.js";
import { coalesced } from "../lib/tasks.js";
import { author } from "../lib/widgets.js";
import { gist, messageEdits, nameOf, notesOf, timerChange } from "./summary.js";

const MOST_MESSAGES = 8;

export function commitDetail(branch) {
  const element = h("div.commit", { role: "group", "aria-label": "Commit", tabindex: 0 });
  let drawn = null;

  const draw = coalesced(async () => {
    const { commit } = branch;
    if (commit.version === drawn) return;
    const { version, changes, note } = commit;
    const messages = messageEdits(commit);
    const isTimer = ({ path }) => path[0] === "timers";
    let before = {};
    try {
      if (changes.length && version > 1) before = await branch.stateBefore(commit);
    } catch (error) {
      return branch.report(error);
    }
    const tokens = (note.usage?.[0] ?? 0) + (note.usage?.[1] ?? 0);
    const notes = [
      ...changes.filter(isTimer).map((change) => timerChange(change, before.timers)),
      ...notesOf(commit),
      commit.model,
      tokens && count(tokens, "token"),
      commit.key && !(commit.turn || note.queued) && `Key ${commit.key}`,
    ].filter(Boolean);
    const href = link({ session: branch.session, branch: branch.name, at: version });
    fill(
      element,
      h(
        "header",
        h(
          "a.link",
          { href, title: "A link to this version", "aria-label": `Link to version ${version}` },
          `v${number(version)}`,
        ),
        author(commit.author),
        h("time", dateTime(commit.time)),
      ),
      changeLines(
        before,
        changes.filter((change) => !isTimer(change)),
        nameOf,
      ),
      messages.slice(0, MOST_MESSAGES).map(messageLine),
      messages.length > MOST_MESSAGES &&
        h("p.muted", `and ${count(messages.length - MOST_MESSAGES, "more message")}`),
      notes.length > 0 && h("p.muted", notes.join(" · ")),
      !changes.length &&
        !messages.length &&
        !notes.length &&
        h("p.muted", "It records a turn’s progress, such as a tool’s start."),
    );
    element.scrollTop = 0;
    drawn = version;
  });

  branch.watch(draw);
  return element;
}

function messageLine({ old, now }) {
  const what = [(now ?? old)?.role, "message", !now ? "removed" : old && "replaced"]
    .filter(Boolean)
    .join(" ");
  return h(
    "div.change",
    h("span.path.muted", what),
    old && h("del.said", gist(old)),
    old && now && h("span.muted", "→"),
    now && h(old ? "ins.said" : "span.said", gist(now)),
  );
}
