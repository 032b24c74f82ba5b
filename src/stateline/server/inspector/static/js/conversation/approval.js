// A call that awaits approval.

import { secrets } from "../lib/api.js";
import { drafted } from "../lib/drafts.js";
import { compact, parse, parseObject, pretty, same } from "../lib/json.js";
import { codeBox } from "../lib/widgets.js";
import { waitingCard } from "./waiting.js";

const LONG = 80;

export function approval(branch, call, decidable) {
  const text = argumentsText(call.arguments);
  // An edit of masked arguments would send the mask.
  const editable = decidable && (secrets.revealed || !text.includes(secrets.mask));
  // The box grows to hold all its text, and the buttons come after it.
  const editor = codeBox(text, {
    "aria-label": "Arguments",
    rows: text.split("\n").length,
    readonly: !editable,
  });
  // The browser's storage must not get a revealed secret.
  if (editable && !secrets.revealed) drafted(editor, branch.id, call.id, "arguments");

  function body() {
    if (!editor.value.trim())
      throw new Error("The arguments are empty. To use the tool’s defaults, write {}.");
    const edited = parseObject(editor.value, "The arguments’ text");
    return { arguments: same(edited, parse(text)) ? null : edited };
  }

  return waitingCard(branch, call, {
    title: "Approval",
    awaits: "approval",
    content: editor,
    decidable,
    yes: { label: "Approve", route: "approve", body },
    no: { label: "Deny", doing: "denying" },
  });
}

/** Long values come first, so that the short ones are next to the buttons. No character is invisible. */
export function argumentsText(given) {
  const isLong = ([, value]) => compact(value).length > LONG;
  const ordered = Object.fromEntries(Object.entries(given).sort((a, b) => isLong(b) - isLong(a)));
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return pretty(ordered).replace(/\p{Cf}/gu, (char) => char.split("").map(escape).join(""));
}
