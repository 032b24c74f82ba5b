// The memory as a tree. Choosing a field opens its card beneath it.

import { arrange, h, reusing } from "../lib/dom.js";
import { brief, count, number } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { compact, entries, isNested, kindOf, startsWith } from "../lib/json.js";
import { blank, button } from "../lib/widgets.js";
import { editor } from "./editor.js";
import { fieldCard } from "./field.js";

const BATCH = 50;

export function memory(branch, agent) {
  const unfolded = new Map(); // By path: how many children are on show, once the user has chosen.
  let card = null; // The open one, with the `id` of its path.

  const tree = h("div.tree", { onkeydown });
  const editAll = button("Edit as JSON", () => open([], editor(branch, [], close)), {
    kind: "link",
    symbol: "edit",
  });
  const empty = blank("table", "The memory is empty", "Fields appear here as tools and updates write them.");
  const elements = reusing((row) => (row.more ? moreRow(row) : fieldRow(row)));

  function* walk(value, path, shown, changes) {
    const children = entries(value);
    for (const [key, item] of children.slice(0, shown)) {
      const here = [...path, key];
      const size = entries(item).length;
      const showing =
        unfolded.get(compact(here)) ??
        (here.length < 3 && size <= 12 && children.length <= BATCH ? BATCH : 0);
      const changed = changes.some(
        (change) => startsWith(here, change) || (!showing && startsWith(change, here)),
      );
      yield { path: here, size, open: showing > 0, kind: kindOf(item), text: preview(item, size), changed };
      yield* walk(item, here, showing, changes);
    }
    if (shown && children.length > shown) yield { path, shown, more: children.length - shown };
  }

  function draw() {
    const rows = [...walk(branch.state.memory, [], unfolded.get("[]") ?? 4 * BATCH, changedPaths(branch))];
    const focused = tree.contains(document.activeElement) && document.activeElement.dataset.id;
    const children = elements(rows).flatMap((element, index) => {
      const chosen = !rows[index].more && compact(rows[index].path) === card?.id;
      element.querySelector(".field")?.setAttribute("aria-expanded", chosen);
      return chosen ? [element, card.element] : [element];
    });
    arrange(tree, card?.id === "[]" && card.element, children.length ? children : empty);
    if (focused) fieldOf(focused)?.focus({ preventScroll: true });
    editAll.hidden = !(agent && branch.live);
    card?.update?.();
  }

  function open(path, content) {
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

  function fieldRow({ path, size, open: isOpen, kind, text, changed }) {
    const [id, name] = [compact(path), path.join(".")];
    const choose = () => (card?.id === id ? close() : open(path, fieldCard(branch, agent, path)));
    const fold = {
      "aria-label": `${isOpen ? "Fold" : "Unfold"} ${name}`,
      tabindex: -1,
      onclick: () => unfold(path, isOpen ? 0 : BATCH),
    };
    return h(
      "div.row",
      { class: changed && "changed", style: { "--depth": path.length - 1 } },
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
      ),
    );
  }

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
  return h("div.memory", tree, h("footer", h("span", "Choose a field to see who set it."), editAll));
}

/** What the commit on show changed. In the first, that would be everything. */
function changedPaths({ commit }) {
  const paths = commit.version > 1 ? commit.changes.map(({ path }) => path) : [];
  return paths.filter(([root]) => root === "memory").map((path) => path.slice(1));
}

function preview(value, size) {
  if (!size || !isNested(value)) return brief(compact(value), 200);
  return count(size, Array.isArray(value) ? "item" : "key");
}
