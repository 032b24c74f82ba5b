// Fork and rewind, each from the version on show.

import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { go } from "../lib/route.js";
import { labelled } from "../lib/widgets.js";

export function fork(branch) {
  const at = branch.version;
  const name = h("input", { required: true, placeholder: "what-if", spellcheck: "false" });
  const about = h(
    "p.muted",
    `The new branch shares the history up to here, and ${branch.name} stays as it is.`,
  );
  ask(`Fork from version ${at}`, [about, labelled("Branch name", name)], "Fork", async () => {
    const body = { name: name.value.trim(), at };
    await branch.write("POST", "/branches", body);
    go({ session: branch.session, branch: body.name });
  });
}

export function rewind(branch) {
  const { version } = branch;
  const about =
    "A new commit restores the memory and messages of then, and cancels a running turn." +
    " Later versions stay in the log. What tools did outside is not undone.";
  ask(`Rewind to version ${version}`, h("p.muted", about), "Rewind", async () => {
    await branch.write("POST", "/rewind", { version, author: "inspector" });
    branch.seek(null);
  });
}
