// The branches, each a lane that leaves its parent at the fork. The open one carries the scrubber.

import { arrange, fill, h, reusing, setStyle } from "../lib/dom.js";
import { hueOf, number } from "../lib/format.js";
import { link } from "../lib/route.js";
import { elided } from "../lib/widgets.js";

const MOST_DOTS = 96; // More would run together.

export function lanes(branch) {
  const slider = h("input.scrubber", { type: "range", min: 1, "aria-label": "Version" });
  const dots = h("div.dots");
  const element = h("nav.lanes", { "aria-label": "Branches" });
  const others = reusing((row) => lane(branch, row));
  const ownLabel = h(
    "a",
    {
      href: link({ session: branch.session, branch: branch.name }),
      "aria-current": "true",
      "aria-label": branch.name,
    },
    elided(branch.name),
  );
  const ownLine = h("div.line");
  const own = h("div.lane.own", ownLabel, h("div.track", ownLine, dots, slider));
  let dotted = 0;

  function draw() {
    const rows = inTreeOrder(branch.family).map((row) =>
      row.name === branch.name ? { ...row, version: branch.head } : row,
    );
    const longest = Math.max(...rows.map(({ version }) => version));
    setStyle(element, {
      "--steps": Math.max(longest - 1, 1),
      "--letters": Math.max(...rows.map(({ name }) => name.length)),
    });
    const children = others(rows).map((child, index) => (rows[index].name === branch.name ? own : child));
    rows.forEach((row, index) => {
      const rise = row.parent ? index - rows.findIndex(({ name }) => name === row.parent) : 0;
      setStyle(children[index], { "--from": Math.max(row.base, 1), "--to": row.version, "--rise": rise });
      children[index].classList.toggle("forked", rise > 0);
    });
    arrange(element, children);
    slider.max = branch.head;
    drawPosition();
    drawDots(longest <= MOST_DOTS ? branch.head : 0).catch((error) => branch.report(error));
  }

  function drawPosition() {
    slider.value = branch.version;
    slider.ariaValueText = `Version ${branch.version} of ${branch.head}`;
  }

  async function drawDots(count) {
    if (count === dotted) return;
    const commits = await branch.commits.loadRange(1, count);
    dotted = count;
    fill(
      dots,
      commits.map(({ version, author }) => h("i", { class: hueOf(author), style: { "--at": version } })),
    );
  }

  slider.addEventListener("input", () => branch.seek(slider.valueAsNumber));
  branch.on("seek", drawPosition);
  branch.watch(draw);
  requestAnimationFrame(() => (element.scrollTop = own.offsetTop - element.clientHeight / 2));
  return element;
}

function lane(branch, { name, parent, base, version }) {
  const href = link({ session: branch.session, branch: name });
  const title = `${name}: ${parent ? `forked from ${parent} at v${number(base)}, ` : ""}now at v${number(version)}`;
  const line = h("a.line", { href, title, tabindex: -1, "aria-hidden": true });
  return h("div.lane", h("a", { href, title, "aria-label": name }, elided(name)), h("div.track", line));
}

/** Each branch beneath its parent, with the latest fork nearest, so that no lines cross. */
function inTreeOrder(family, parent = null) {
  const children = family.filter((row) => row.parent === parent).sort((a, b) => b.base - a.base);
  return children.flatMap((row) => [row, ...inTreeOrder(family, row.name)]);
}
