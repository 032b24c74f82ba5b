// Fork and rewind, each from the version on show, and comparing two branches.

import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { go } from "../lib/route.js";
import { labelled } from "../lib/widgets.js";

const consequences = (lines) =>
  h(
    "ul.consequences",
    lines.map((line) => h("li", line)),
  );

/** It opens beside the branch's parent, or else beside any other. */
export function compare({ session, name, family }) {
  const { parent } = family.find((row) => row.name === name);
  const [branch, other] = parent ? [parent, name] : [name, family.find((row) => row.name !== name).name];
  go({ session, branch, compare: other });
}

export function fork(branch) {
  const at = branch.version;
  const name = h("input", { required: true, placeholder: "what-if", spellcheck: "false" });
  const about = consequences([
    `The new branch shares the history up to here, and ${branch.name} stays as it is.`,
    "Tools on the fork are real. What they do outside happens, and so do their writes to shared memory.",
    "A call that waits is denied on the fork, and stays pending here. A running call is not run again.",
    "Tools are switched on or off as they were at this version. The fork has no timers.",
  ]);
  ask(`Fork from version ${at}`, [about, labelled("Branch name", name)], "Fork", async () => {
    const body = { name: name.value.trim(), at };
    await branch.write("POST", "/branches", body);
    go({ session: branch.session, branch: body.name });
  });
}

export function rewind(branch) {
  const { version } = branch;
  const about = consequences([
    "A new commit restores the memory and messages of then. Later versions stay in the log.",
    "What tools did outside is not undone, and the model no longer knows of it, so it may call them again.",
    "A running turn is cancelled. Calls that wait and timers are withdrawn if they came after this version.",
    "Shared memory and the tools’ switches stay as they are now.",
  ]);
  ask(`Rewind to version ${version}`, about, "Rewind", async () => {
    await branch.write("POST", "/rewind", { version, author: "inspector" });
    branch.seek(null);
  });
}
