// A commit in words.

import { brief, count, textOf } from "../lib/format.js";
import { compact } from "../lib/json.js";

const NOTES = {
  rewound: (version) => `Rewound to v${version}`,
  merged: ({ branch, version }) => `Merged ${branch} at v${version}`,
  copied: ({ session, version }) => `Copied from ${session} at v${version}`,
  trigger: (name) => `Trigger ${name}`,
  timer: (id) => `Timer ${id} fired`,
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

export const nameOf = (path) => (path[0] === "memory" && path.length > 1 ? path.slice(1) : path).join(".");

export function gist(message) {
  const calls = (message.tool_calls ?? []).map(
    (call) => `→ ${call.function.name} ${brief(call.function.arguments)}`,
  );
  return brief([textOf(message), ...calls].join(" "));
}

/** One line, with whatever tells most: a change to the state, else a message, else a note. */
export function summary(commit) {
  const { version, changes, messages, note } = commit;
  if (version === 1) return "Session created";
  if ("rewound" in note || "merged" in note) return notesOf(commit)[0];
  const sign = ({ op, value }) =>
    op === "remove" ? "removed" : `${op === "set" ? "=" : "+="} ${brief(compact(value), 60)}`;
  const say = (some) =>
    some
      .slice(0, 4)
      .map((change) => `${nameOf(change.path)} ${sign(change)}`)
      .join(", ");
  const said = messages.slice(0, 4).map(gist).filter(Boolean).join(" ");
  return (
    say(changes.filter(({ path }) => path[0] !== "node")) ||
    said ||
    say(changes) ||
    brief(notesOf(commit).join(". ")) ||
    "Turn progress"
  );
}
