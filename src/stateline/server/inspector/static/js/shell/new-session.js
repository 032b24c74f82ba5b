// The dialog that creates a session.

import { request } from "../lib/api.js";
import { ask } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { parseObject } from "../lib/json.js";
import { go } from "../lib/route.js";
import { codeBox, labelled } from "../lib/widgets.js";

export function newSession() {
  const id = h("input", { placeholder: "Leave it empty for a random one", spellcheck: "false" });
  const memory = codeBox("", { rows: 3, placeholder: "JSON, merged over the defaults" });
  ask("New session", [labelled("Id", id), labelled("Initial memory", memory)], "Create", async () => {
    const body = { id: id.value.trim() || null, memory: parseObject(memory.value, "The memory") };
    go({ session: (await request("POST", "sessions", { body })).id });
  });
}
