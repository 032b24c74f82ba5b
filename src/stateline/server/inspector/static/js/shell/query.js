// What the search box's text asks for: words, or with `path=value`, a value in the memory.

import { compact, parseLoosely, withValue } from "../lib/json.js";

/** As in `stateline sessions --where`, a path is in the memory unless it starts with `metadata.`. */
export function queryOf(typed) {
  const [, path, text] = typed.trim().match(/^([^\s=.]+(?:\.[^\s=.]+)*)\s*=\s*(.+)$/s) ?? [];
  if (!path) return { query: { text: typed.trim() || null } };
  const [keys, value] = [path.split("."), parseLoosely(text)];
  const root = keys.length > 1 && ["memory", "metadata"].includes(keys[0]) ? keys.shift() : "memory";
  return { query: { [root]: compact(withValue({}, keys, value)) }, match: `${path} = ${compact(value)}` };
}
