// A commit in words.

import { brief, count, textOf, verdictText } from "../lib/format.js";
import { compact, dotted } from "../lib/json.js";

const NOTES = {
  rewound: (version) => `Rewound to v${version}`,
  merged: ({ branch, version }) => `Merged ${branch} at v${version}`,
  copied: ({ session, version }) => `Copied from ${session} at v${version}`,
  trigger: (name) => `Trigger ${name}`,
  timer: () => "A timer fired",
  guardrails: (verdicts) => verdicts.map(verdictText).join(". "),
  asked: ({ question }) => (question ? `Asked: ${question}` : "Awaits an answer"),
  decision: (decision) =>
    "answer" in decision
      ? `Answer: ${brief(compact(decision.answer))}`
      : `Decision: ${decision.approved ? "approved" : "denied"}`,
  denied: (calls) => `Denied ${count(calls.length, "pending call")}`,
  dropped: ({ why }) => `Not saved: ${why}`,
  redacted: () => "Redacted a text",
  queued: () => "Input queued",
  resumed: () => "Turn resumed",
  cancelled: () => "Asked to stop",
  error: (text) => text,
  ended: (status) => `Turn ${status.replace("_", " ")}`,
};

export const notesOf = ({ note }) =>
  Object.keys(NOTES)
    .filter((name) => name in note)
    .map((name) => NOTES[name](note[name]));

export const nameOf = (path) => dotted(path[0] === "memory" && path.length > 1 ? path.slice(1) : path);

/** A timer's change in words, since its path is only an id. `before` has the timers that it found. */
export function timerChange({ op, path, value }, before = []) {
  const name = before.find(({ id }) => path.length === 1 || id === path[1])?.name;
  if (path.length > 2) return name ? `Timer ${name} changed` : "A timer changed";
  const set = op === "remove" ? [] : path.length === 1 ? Object.values(value) : [value];
  if (set.length) return `Timer ${set.map(({ trigger }) => trigger.name).join(", ")} set`;
  return name ? `Timer ${name} removed` : "A timer was removed";
}

/** What a commit did to each message: `{ now }` if it is new, `{ old }` if it is removed, or else both. */
export function messageEdits({ messages, replaced }) {
  const gone = new Set(messages.map(({ remove }) => remove));
  return messages
    .filter(({ id }) => !(id && gone.has(id)))
    .map((edit) => ({
      old: replaced.find(({ id }) => id === (edit.remove ?? edit.id)),
      now: edit.remove ? undefined : edit,
    }));
}

function editGist({ old, now }) {
  if (!now) return old ? `Removed: ${gist(old)}` : "Removed a message";
  return old ? `Replaced a message with: ${gist(now)}` : gist(now);
}

export function gist(message) {
  const calls = (message.tool_calls ?? []).map(
    (call) => `→ ${call.function.name} ${brief(call.function.arguments)}`,
  );
  return brief([textOf(message), ...calls].join(" "));
}

/** One line, with whatever tells most: a change to the state, else a message, else a note. */
export function summary(commit) {
  const { version, changes, note } = commit;
  if (version === 1) return "Session created";
  if ("rewound" in note || "merged" in note) return notesOf(commit)[0];
  if ("guardrails" in note) return NOTES.guardrails(note.guardrails);
  const sign = ({ op, value }) =>
    op === "remove" ? "removed" : `${op === "set" ? "=" : "+="} ${brief(compact(value), 60)}`;
  const say = (some) =>
    some
      .slice(0, 4)
      .map((change) =>
        change.path[0] === "timers" ? timerChange(change) : `${nameOf(change.path)} ${sign(change)}`,
      )
      .join(", ");
  const said = messageEdits(commit).slice(0, 4).map(editGist).filter(Boolean).join(" ");
  return (
    say(changes.filter(({ path }) => !["node", "timers"].includes(path[0]))) ||
    said ||
    say(changes) ||
    brief(notesOf(commit).join(". ")) ||
    "Turn progress"
  );
}
