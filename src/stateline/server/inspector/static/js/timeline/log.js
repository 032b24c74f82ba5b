// The commits, oldest first. Rows are of one height, so only those in view exist, or are fetched.

import { arrange, h, reusing, setStyle } from "../lib/dom.js";
import { clock, number } from "../lib/format.js";
import { paced } from "../lib/tasks.js";
import { author } from "../lib/widgets.js";
import { summary } from "./summary.js";

const ROW = 26;
const SPARE = 6;

export function log(branch) {
  const rows = h("div", { role: "presentation" });
  const element = h(
    "div.log",
    { role: "listbox", tabindex: 0, "aria-label": "Commits", onscroll: draw, onkeydown },
    rows,
  );
  const elements = reusing(row, ({ version, commit }) => `${version} ${Boolean(commit)}`);
  let selected = 0;

  function inView() {
    const first = Math.max(Math.floor(element.scrollTop / ROW) + 1 - SPARE, 1);
    return [first, Math.min(first + Math.ceil(element.clientHeight / ROW) + 2 * SPARE, branch.head)];
  }

  const load = paced(() => branch.commits.loadRange(...inView()).then(draw, (error) => branch.report(error)));

  function draw() {
    if (!element.clientHeight) return;
    const [first, last] = inView();
    const items = [];
    for (let version = first; version <= last; version++)
      items.push({ version, commit: branch.commits.peek(version) });
    const children = elements(items);
    children.forEach((child, index) => {
      child.ariaSelected = first + index === branch.version;
      child.ariaSetSize = branch.head;
    });
    arrange(rows, children);
    element.setAttribute("aria-activedescendant", `commit-${branch.version}`);
    if (items.some(({ commit }) => !commit)) load();
  }

  function row({ version, commit }) {
    const style = { top: `${(version - 1) * ROW}px`, height: `${ROW}px` };
    return h(
      "div.entry",
      {
        id: `commit-${version}`,
        role: "option",
        "aria-posinset": version,
        style,
        onclick: () => branch.seek(version),
      },
      h("span.version", `v${number(version)}`),
      commit
        ? [author(commit.author), h("span.summary", summary(commit)), h("time", clock(commit.time))]
        : h("span.skeleton"),
    );
  }

  function reveal() {
    const top = (branch.version - 1) * ROW;
    element.scrollTop = Math.max(Math.min(element.scrollTop, top), top + ROW - element.clientHeight);
    draw();
  }

  function follow() {
    const watching = !selected || selected * ROW <= element.scrollTop + element.clientHeight + ROW;
    setStyle(rows, { height: `${branch.head * ROW}px` });
    if (selected !== branch.version && watching) reveal();
    else draw();
    selected = branch.version;
  }

  function onkeydown(event) {
    const { version, head } = branch;
    const target = {
      ArrowUp: version - 1,
      ArrowDown: version + 1,
      PageUp: version - 10,
      PageDown: version + 10,
      Home: 1,
      End: head,
    };
    if (!(event.key in target)) return;
    event.preventDefault();
    branch.seek(target[event.key]);
  }

  branch.on("seek", reveal);
  branch.watch(follow);
  new ResizeObserver(reveal).observe(element);
  return element;
}
