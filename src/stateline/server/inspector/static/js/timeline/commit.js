// The commit on show: who made it, and its diff.

import { changeLines } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { count, dateTime, number } from "../lib/format.js";
import { coalesced } from "../lib/tasks.js";
import { author } from "../lib/widgets.js";
import { gist, nameOf, notesOf } from "./summary.js";

const MOST_MESSAGES = 8;

export function commitDetail(branch) {
  const element = h("div.commit", { role: "group", "aria-label": "Commit", tabindex: 0 });
  let drawn = null;

  const draw = coalesced(async () => {
    const { commit } = branch;
    if (commit.version === drawn) return;
    const { version, changes, messages, note } = commit;
    let before = {};
    try {
      if (changes.length && version > 1) before = await branch.stateBefore(commit);
    } catch (error) {
      return branch.report(error);
    }
    const tokens = (note.usage?.[0] ?? 0) + (note.usage?.[1] ?? 0);
    const notes = [
      ...notesOf(commit),
      tokens && count(tokens, "token"),
      commit.key && `Key ${commit.key}`,
    ].filter(Boolean);
    fill(
      element,
      h("header", h("b", `v${number(version)}`), author(commit.author), h("time", dateTime(commit.time))),
      changeLines(before, changes, nameOf),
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

const messageLine = (message) =>
  message.remove
    ? h("div.change", h("span.path.muted", "message"), h("del", message.remove))
    : h("div.change", h("span.path.muted", `${message.role} message`), h("span.said", gist(message)));
