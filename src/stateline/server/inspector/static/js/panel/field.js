// A field's card: its blame, what the schema says of it, and the way to edit it.

import { fill, h } from "../lib/dom.js";
import { ago, dateTime, number, textOf } from "../lib/format.js";
import { compact, dotted, isNested, same, valueAt } from "../lib/json.js";
import { link } from "../lib/route.js";
import { describe } from "../lib/schema.js";
import { coalesced } from "../lib/tasks.js";
import { author, button, errorBox, longText } from "../lib/widgets.js";
import { editor, edits } from "./editor.js";

export function fieldCard(branch, agent, path) {
  const facts = h("dl.blame", h("dt", "Set by"), h("dd.muted", "Looking…"));
  const error = errorBox();
  const slot = h("div.slot");
  const edit = button("Edit", startEditing, { kind: "small", symbol: "edit" });
  const visit = button("", () => branch.seek(blamed.version), { kind: "small", hidden: true });
  const actions = h("div.actions", visit, edit);
  let [etag, blamed] = [null, null];

  function startEditing() {
    const { element, focus } = editor(branch, agent.schema, path, () => (fill(slot, actions), edit.focus()));
    fill(slot, element);
    focus();
  }

  const load = coalesced(async () => {
    if (etag === branch.state.etag) return;
    const { state } = branch;
    try {
      blamed = await branch.get("/blame", { path: dotted(path), at: branch.at });
      const value = valueAt(state.memory, path);
      const rows = {
        ...(blamed
          ? await story(branch, blamed, path)
          : { "Set by": "No commit: it is the schema’s default." }),
        Value: !isNested(value) && compact(value)?.length > 32 && longText("code", compact(value), 1000),
        ...(agent && describe(agent.schema, path)),
      };
      fill(
        facts,
        Object.entries(rows).map(([name, content]) => content && [h("dt", name), h("dd", content)]),
      );
      fill(visit, blamed && `Go to v${number(blamed.version)}`);
      visit.hidden = !blamed || Boolean(blamed.scope) || blamed.version === state.version;
      etag = state.etag;
      error.show(null);
    } catch (problem) {
      error.show(problem);
    }
  });

  function update() {
    edit.hidden = !(agent && branch.live);
    load();
  }

  if (same(edits.get(branch.id)?.path, path)) startEditing();
  else fill(slot, actions);
  return {
    element: h("div.card", { role: "group", "aria-label": `Blame of ${dotted(path)}` }, facts, error, slot),
    update,
  };
}

async function story(branch, commit, path) {
  const { version, time, scope } = commit;
  const [before, input] = await Promise.all([
    version > 1 && branch.stateBefore(commit),
    !scope && commit.turn && branch.inspect("/input", { at: version }), // A shared value's version counts in another log than this branch's.
  ]);
  const was = before ? valueAt(before.memory, path) : undefined;
  const log = scope ? ` of the ${scope}’s memory` : "";
  return {
    "Set by": [
      author(commit.author),
      h("span.muted", { title: dateTime(time) }, ` in v${number(version)}${log}, ${ago(time)}`),
    ],
    Session:
      commit.session_id && h("a.link", { href: link({ session: commit.session_id }) }, commit.session_id),
    Before: was === undefined ? h("span.muted", "It did not exist.") : longText("code", compact(was), 1000),
    Turn: input && longText("q", textOf(input), 300),
  };
}
