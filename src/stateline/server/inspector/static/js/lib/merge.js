// Carrying an edit over to a value that others have changed meanwhile.

import { dotted, kindOf, same, valueAt } from "./json.js";

export class Clash extends Error {
  constructor(path) {
    super(`${dotted(path) || "The memory"} was changed while you were editing it.`);
    this.path = path;
  }
}

/** What `edit` changed of `base`, done to `head`. A list counts as one value, since its items may move. */
export function merged(base, edit, head, path = []) {
  if (same(base, edit) || same(edit, head)) return head;
  if (same(base, head)) return edit;
  const sides = [base, edit, head];
  if (!sides.every((side) => kindOf(side) === "object")) throw new Clash(path);
  const pairs = Object.keys({ ...head, ...edit, ...base }).map((key) => [
    key,
    merged(...sides.map((side) => valueAt(side, [key])), [...path, key]),
  ]);
  return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
}

/** `[path, a's value, b's value]` for each place where two values differ. */
export function differences(a, b, path = []) {
  if (same(a, b)) return [];
  if (kindOf(a) !== "object" || kindOf(b) !== "object") return [[path, a, b]];
  return Object.keys({ ...a, ...b }).flatMap((key) =>
    differences(valueAt(a, [key]), valueAt(b, [key]), [...path, key]),
  );
}
