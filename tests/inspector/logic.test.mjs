// The page's pure logic. `test_logic.py` runs this.

import assert from "node:assert/strict";
import { test } from "node:test";

const load = (name) => import(`../../src/stateline/server/inspector/static/js/${name}.js`);
const { merged, differences } = await load("lib/merge");
const { dotted } = await load("lib/json");
const { price } = await load("lib/format");
const { marksOf } = await load("panel/marks");
const { queryOf } = await load("shell/query");
const { summary } = await load("timeline/summary");
const { argumentsText } = await load("conversation/approval");

test("an edit keeps what others changed elsewhere, and clashes with a change to the same value", () => {
  const base = { a: { x: 1, y: 1 }, list: [1], old: 1 };
  const edit = { a: { x: 2, y: 1 }, list: [1] };
  assert.deepEqual(merged(base, edit, { ...base, a: { x: 1, y: 5 }, more: 1 }), {
    a: { x: 2, y: 5 },
    list: [1],
    more: 1,
  });
  assert.throws(() => merged(base, edit, { ...base, a: { x: 3, y: 1 } }), /a\.x was changed/);
  assert.throws(() => merged(base, edit, { ...base, old: 2 }), /old was changed/);
});

test("only the items that are new or gone are marked", () => {
  const { marks, removed } = marksOf({ list: ["a", "b", "b"], gone: 1 }, { list: ["b", "b", "c", "b"] });
  assert.deepEqual([...marks].slice(2), [
    ['["list",2]', "added"],
    ['["list",3]', "added"],
  ]);
  assert.deepEqual([removed.get('["list"]'), removed.get("[]")], [[[0, "a"]], [["gone", 1]]]);
  assert.equal(marksOf([{ n: 1, m: 1 }], [{ n: 2, m: 1 }]).marks.get('[0,"n"]'), "changed");
});

test("differences name their paths, and a key with a dot is quoted", () => {
  const found = differences({ "a.b": 1, a: { b: 1 } }, { a: { b: 2 } });
  assert.deepEqual(
    found.map(([path]) => dotted(path)),
    ['"a.b"', "a.b"],
  );
});

test("short arguments come last, and none has an invisible character", () => {
  const given = { amount: 900, to: "a\u202eb\u{e0041}", note: "x".repeat(500) };
  const text = argumentsText(given);
  assert.deepEqual(JSON.parse(text), given);
  assert.deepEqual(Object.keys(JSON.parse(text)), ["note", "amount", "to"]);
  assert.match(text, /^[\n -~]*$/);
});

test("a search is for words unless it is a path and a value", () => {
  assert.deepEqual(queryOf(" is 2 + 2 = 4 ").query, { text: "is 2 + 2 = 4" });
  assert.deepEqual(queryOf("order.id = 7").query, { memory: '{"order":{"id":7}}' });
  assert.deepEqual(queryOf("metadata.channel=sms").query, { metadata: '{"channel":"sms"}' });
});

test("a timer is named by its trigger, and an unknown price is not free", () => {
  const changes = [{ op: "set", path: ["timers", "f3a9"], value: { trigger: { name: "nudge" } } }];
  assert.equal(summary({ version: 2, changes, messages: [], replaced: [], note: {} }), "Timer nudge set");
  assert.equal(price({ cost: null, unpriced_tokens: 5 }), "no known price");
  assert.equal(price({ cost: 0.5, unpriced_tokens: 5 }), "$0.5000 and more");
});
