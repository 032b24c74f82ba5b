// What a commit did to each place of the memory.

import { compact, isNested, kindOf, same, valueAt } from "../lib/json.js";

/**
 * Compares two memories. It gives `marks`, which has "added", "changed" or "within" by path, and `removed`,
 * which has the `[key, value]` of what is gone, by the path of its parent.
 */
export function marksOf(before, after) {
  const [marks, removed] = [new Map(), new Map()];

  function compare(old, now, path) {
    if (same(old, now)) return;
    const alike = isNested(old) && kindOf(old) === kindOf(now);
    marks.set(compact(path), old === undefined ? "added" : alike ? "within" : "changed");
    if (!alike) return;
    const { pairs, gone } = (Array.isArray(now) ? alignItems : alignKeys)(old, now);
    for (const [key, was] of pairs) compare(was, now[key], [...path, key]);
    removed.set(compact(path), gone);
  }

  compare(before, after, []);
  return { marks, removed };
}

const alignKeys = (old, now) => ({
  pairs: Object.keys(now).map((key) => [key, valueAt(old, [key])]),
  gone: Object.entries(old).filter(([key]) => !Object.hasOwn(now, key)),
});

/** An item that only moved is unchanged. Of the rest, one that has an old item's place replaced that item. */
function alignItems(old, now) {
  const unmatched = new Map(); // The old places of each value, last first.
  for (const [index, item] of [...old.entries()].reverse()) {
    const text = compact(item);
    if (!unmatched.has(text)) unmatched.set(text, []);
    unmatched.get(text).push(index);
  }
  const left = new Set(old.keys());
  const fresh = [...now.keys()].filter((index) => !left.delete(unmatched.get(compact(now[index]))?.pop()));
  const pairs = fresh.map((index) => [index, left.delete(index) ? old[index] : undefined]);
  return { pairs, gone: [...left].map((index) => [index, old[index]]) };
}
