// The memory as a tree. Choosing a field opens its card beneath it.

import { arrange, h, reusing } from "../lib/dom.js";
import { brief, count, number } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { compact, dotted, entries, isNested, kindOf, valueAt } from "../lib/json.js";
import { coalesced } from "../lib/tasks.js";
import { blank, button } from "../lib/widgets.js";
import { editor, edits } from "./editor.js";
import { fieldCard } from "./field.js";
import { marksOf } from "./marks.js";

const BATCH = 50;
const UNMARKED = marksOf();

export function memory(branch, agent) {
  const unfolded = new Map(); // By path: how many children are on show, once the user has chosen.
  let card = null; // The open one, with the `id` of its path.
  let marked = { version: 0, ...UNMARKED };

  const tree = h("div.tree", { onkeydown });
  const editAll = button("Edit as JSON", () => open([]), {
    kind: "link",
    symbol: "edit",
  });
  const empty = blank("table", "The memory is empty", "Fields appear here as tools and updates write them.");
  const elements = reusing((row) => (row.more ? moreRow : row.gone ? goneRow : fieldRow)(row));

  function* walk(value, path, shown, changes) {
    const children = entries(value);
    for (const [key, item] of children.slice(0, shown)) {
      const here = [...path, key];
      const size = entries(item).length;
      const showing =
        unfolded.get(compact(here)) ??
        (here.length < 3 && size <= 12 && children.length <= BATCH ? BATCH : 0);
      const mark = changes.marks.get(compact(here));
      yield {
        path: here,
        size,
        open: showing > 0,
        kind: kindOf(item),
        text: preview(item, size),
        mark: mark === "within" ? !showing && "changed" : mark,
        scope: !path.length && valueAt(branch.pulse.shared, here),
      };
      yield* walk(item, here, showing, changes);
    }
    if (shown && children.length > shown) yield { path, shown, more: children.length - shown };
    for (const [key, item] of (changes.removed.get(compact(path)) ?? []).slice(0, Math.min(shown, BATCH)))
      yield { path: [...path, key], gone: true, text: preview(item, entries(item).length) };
  }

  function draw() {
    const changes = marked.version === branch.state.version ? marked : UNMARKED;
    const rows = [...walk(branch.state.memory, [], unfolded.get("[]") ?? 4 * BATCH, changes)];
    const focused = tree.contains(document.activeElement) && document.activeElement.dataset.id;
    const children = elements(rows).flatMap((element, index) => {
      const chosen = !rows[index].more && !rows[index].gone && compact(rows[index].path) === card?.id;
      element.querySelector(".field")?.setAttribute("aria-expanded", chosen);
      return chosen ? [element, card.element] : [element];
    });
    // A card whose field is gone stays, at the top, since it may hold a draft.
    const typing = card?.element.contains(document.activeElement) && document.activeElement;
    arrange(
      tree,
      card && !children.includes(card.element) && card.element,
      children.length ? children : empty,
    );
    (typing || fieldOf(focused))?.focus({ preventScroll: true });
    editAll.hidden = !(agent && branch.live);
    card?.update?.();
  }

  /** The first commit would mark everything. Others may have changed shared fields since this one. */
  const mark = coalesced(async () => {
    const { commit } = branch;
    const { version, changes } = commit;
    if (marked.version === version || version === 1 || !changes.some(({ path }) => path[0] === "memory"))
      return;
    try {
      const [before, after] = await Promise.all([branch.stateBefore(commit), branch.stateAt(version)]);
      marked = { version, ...marksOf(before.memory, after.memory) };
      draw();
    } catch (error) {
      branch.report(error);
    }
  });

  function open(path) {
    const content = path.length ? fieldCard(branch, agent, path) : editor(branch, agent.schema, [], close);
    card = { id: compact(path), ...content };
    draw();
    card.element.scrollIntoView({ block: "nearest" });
    card.focus?.();
  }

  function close() {
    const { id } = card ?? {};
    card = null;
    draw();
    (fieldOf(id) ?? editAll).focus();
  }

  function unfold(path, shown) {
    unfolded.set(compact(path), shown);
    draw();
  }

  const fields = () => [...tree.querySelectorAll(".field")];
  const fieldOf = (id) => fields().find((field) => field.dataset.id === id);

  function fieldRow({ path, size, open: isOpen, kind, text, mark, scope }) {
    const [id, name] = [compact(path), dotted(path)];
    const choose = () => (card?.id === id ? close() : open(path));
    const fold = {
      "aria-label": `${isOpen ? "Fold" : "Unfold"} ${name}`,
      tabindex: -1,
      onclick: () => unfold(path, isOpen ? 0 : BATCH),
    };
    return h(
      "div.row",
      { class: mark, style: { "--depth": path.length - 1 } },
      size ? h("button.twisty", fold, icon(isOpen ? "down" : "right")) : h("span.twisty"),
      h(
        "button.field",
        {
          "data-id": id,
          "data-open": size > 0 && String(isOpen),
          "aria-label": `${name}: ${text}`,
          onclick: choose,
        },
        h("span.key", String(path.at(-1))),
        h("span.value", { class: kind }, text),
        scope && h("span.scope", { title: `Shared: it is in the ${scope}’s memory` }, scope),
      ),
    );
  }

  const goneRow = ({ path, text }) =>
    h(
      "div.row.removed",
      { style: { "--depth": path.length - 1 } },
      h("span.twisty"),
      h("div.gone", h("s", `${path.at(-1)}  ${text}`)),
    );

  const moreRow = ({ path, shown, more }) =>
    h(
      "div.row.more",
      { style: { "--depth": path.length } },
      button(`${number(more)} more`, () => unfold(path, shown + 4 * BATCH), { kind: "link" }),
    );

  function onkeydown(event) {
    const { key, target } = event;
    if (key === "Escape" && card) close();
    else if (!target.matches(".field")) return;
    else if (key === "ArrowDown" || key === "ArrowUp")
      fields()[fields().indexOf(target) + (key === "ArrowUp" ? -1 : 1)]?.focus();
    else if (key === { true: "ArrowLeft", false: "ArrowRight" }[target.dataset.open])
      target.previousSibling.click();
    else return;
    event.preventDefault();
  }

  branch.watch(draw);
  branch.watch(mark);
  if (edits.has(branch.id)) open(edits.get(branch.id).path);
  return h("div.memory", tree, h("footer", h("span", "Choose a field to see who set it."), editAll));
}

function preview(value, size) {
  if (!size || !isNested(value)) return brief(compact(value), 200);
  return count(size, Array.isArray(value) ? "item" : "key");
}
