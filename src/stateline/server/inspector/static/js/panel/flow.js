// The agent's flows, drawn, with the node at which the version on show stands.

import { fill, h, svg } from "../lib/dom.js";
import { brief } from "../lib/format.js";
import { compact } from "../lib/json.js";
import { coalesced } from "../lib/tasks.js";
import { NODE, layout } from "./layout.js";

const LETTER = 7.3; // The width of one in an edge's label.

export function flows(branch, all) {
  const options = all.map(({ name }) => h("option", name));
  const choice = h("select", { "aria-label": "Flow", hidden: all.length === 1, onchange: draw }, options);
  const where = h("p.muted");
  const canvas = h("div.canvas", { tabindex: 0, role: "group", "aria-label": "Drawing" });
  let [current, ended] = [undefined, false];

  function draw() {
    fill(
      where,
      current
        ? [ended ? "The last pass ended at " : "At ", h("b", current)]
        : "At no node. The next input starts the flow.",
    );
    canvas.classList.toggle("ended", ended);
    fill(canvas, drawing(all[choice.selectedIndex], current));
    reveal();
  }

  function reveal() {
    const node = canvas.querySelector("[aria-current]")?.getBoundingClientRect();
    const frame = canvas.getBoundingClientRect();
    const offset = (box, start, size) => box[start] + box[size] / 2;
    if (node)
      canvas.scrollBy(
        offset(node, "x", "width") - offset(frame, "x", "width"),
        offset(node, "y", "height") - offset(frame, "y", "height"),
      );
  }

  const locate = coalesced(async () => {
    const { node, version } = branch.state;
    const last =
      node ?? (await branch.inspect("/node", { at: version }).catch((error) => branch.report(error))) ?? null;
    if (current === last && ended === !node) return;
    [current, ended] = [last, !node];
    const index = all.findIndex(({ nodes }) => nodes.some(({ name }) => name === current));
    if (index >= 0) choice.selectedIndex = index;
    draw();
  });
  branch.watch(locate);
  new ResizeObserver(reveal).observe(canvas);
  return h("div.flow", h("header", where, choice), canvas);
}

function drawing(flow, current) {
  const jumps = flow.nodes
    .filter(({ target }) => target)
    .map(({ name, target }) => ({ source: name, target, type: "jump" }));
  const edges = [...flow.edges, ...jumps].map((edge) => {
    const text = edge.condition ?? edge.prompt ?? "";
    const label = brief(text, 30);
    return { ...edge, text, label, width: label && label.length * LETTER + 12 };
  });
  const nodes = new Map(
    flow.nodes
      .toSorted((a, b) => (b.type === "trigger") - (a.type === "trigger"))
      .map((node) => [node.name, node]),
  );
  for (const { target } of edges)
    if (!nodes.has(target)) nodes.set(target, { name: target, type: "elsewhere" });

  const loops = edges.filter(({ source, target }) => source === target);
  const plan = layout(
    [...nodes.keys()],
    edges.filter((edge) => !loops.includes(edge)),
  );
  const { left, width, height } = plan;
  const head = {
    id: "arrow",
    viewBox: "0 0 8 8",
    refX: 7,
    refY: 4,
    markerWidth: 6,
    markerHeight: 6,
    orient: "auto-start-reverse",
  };
  return svg(
    "svg",
    {
      viewBox: `${left} 0 ${width} ${height}`,
      role: "group",
      "aria-label": `The flow ${flow.name}`,
      style: { "--width": `${width}px` },
    },
    svg("marker", head, svg("path", { d: "M0 0l8 4-8 4z" })),
    plan.routes.map(arrow),
    loops.map((edge) => loop(edge, plan.nodes.get(edge.source))),
    plan.routes.map(({ edge, stops }) => edge.label && label(edge, stops[1])),
    [...nodes.values()].map((node) => box(node, plan.nodes.get(node.name), node.name === current)),
  );
}

function arrow({ edge, stops, upward }) {
  // An edge leaves a node on the side that it is heading for, so that two do not share an end.
  const port = (node, toward, side) => ({
    x: node.x + Math.max(-40, Math.min(40, (toward.x - node.x) / 3)),
    y: node.y + (side * NODE.height) / 2,
  });
  const points = [port(stops[0], stops[1], 1), ...stops.slice(1, -1), port(stops.at(-1), stops.at(-2), -1)];
  const curves = points.slice(1).map(({ x, y }, index) => {
    const middle = (points[index].y + y) / 2;
    return `C${points[index].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  const d = `M${points[0].x} ${points[0].y}${curves.join("")}`;
  return svg("path.edge", { class: edge.type, d, [upward ? "marker-start" : "marker-end"]: "url(#arrow)" });
}

const loop = (edge, { x, y }) =>
  svg(
    "path.edge",
    { class: edge.type, d: `M${x + NODE.width / 2} ${y - 9}c28-8 28 26 0 18`, "marker-end": "url(#arrow)" },
    svg("title", edge.text),
  );

const label = ({ label, text, width }, { x, y }) =>
  svg(
    "g.label",
    svg("title", text),
    svg("rect", { x: x - width / 2, y: y - 9, width, height: 18, rx: 5 }),
    svg("text", { x, y: y + 3.5 }, label),
  );

function box(node, { x, y }, isCurrent) {
  const { width, height } = NODE;
  const kind = [
    node.type === "elsewhere" ? "in another flow" : node.type,
    node.tool_name,
    node.human_in_the_loop && "pauses",
  ];
  const about = [
    node.name,
    node.prompt,
    node.type === "tool" && `${node.tool_name} ${compact(node.parameters)}`,
  ];
  return svg(
    "g.node",
    { class: node.type, role: "img", "aria-label": node.name, "aria-current": isCurrent ? "step" : null },
    svg("title", about.filter(Boolean).join("\n")),
    svg("rect", {
      x: x - width / 2,
      y: y - height / 2,
      width,
      height,
      rx: node.type === "trigger" ? height / 2 : 8,
    }),
    svg("text.name", { x, y: y - 2 }, brief(node.display_name ?? node.name, 20)),
    svg("text.kind", { x, y: y + 13 }, brief(kind.filter(Boolean).join(" · "), 26)),
  );
}
