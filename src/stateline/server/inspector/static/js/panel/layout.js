// Where a flow's nodes and edges go: in layers, top to bottom.
// Nodes take every other layer. An edge has a stop in each layer that it crosses, so it passes no node or label.

export const NODE = { width: 164, height: 44 };
const [GAP, LAYER, PADDING] = [18, 44, 14];

/** `edges` have a `source`, a `target` and the `width` of their label. None leads from a node to itself. */
export function layout(names, edges) {
  const order = forwardOrder(names, edges);
  const downward = edges.map((edge) =>
    [edge.source, edge.target].sort((a, b) => order.indexOf(a) - order.indexOf(b)),
  );
  const layers = [];
  const put = (layer, width, above) => {
    const box = { layer, width, above };
    (layers[layer] ??= []).push(box);
    return box;
  };

  const nodes = new Map();
  for (const name of order) {
    const parents = downward
      .filter(([, lower]) => lower === name)
      .map(([upper]) => nodes.get(upper).layer + 2);
    nodes.set(name, put(Math.max(0, ...parents), NODE.width, []));
  }
  const routes = edges.map((edge, index) => {
    const [upper, lower] = downward[index].map((name) => nodes.get(name));
    const stops = [upper];
    for (let layer = upper.layer + 1; layer < lower.layer; layer++) {
      stops.push(put(layer, stops.length === 1 ? edge.width : 0, [stops.at(-1)]));
    }
    lower.above.push(stops.at(-1));
    return { edge, stops: [...stops, lower], upward: downward[index][0] !== edge.source };
  });

  layers.forEach(place);
  const boxes = layers.flat();
  const left = Math.min(...boxes.map(({ x, width }) => x - width / 2)) - PADDING;
  const width = Math.max(...boxes.map(({ x, width }) => x + width / 2)) + 2 * PADDING - left;
  const height = (layers.length - 1) * LAYER + NODE.height + 2 * PADDING;
  return { nodes, routes, left, width, height };
}

/** An order in which only the edges that close a loop point backwards. */
function forwardOrder(names, edges) {
  const [seen, order] = [new Set(), []];
  function visit(name) {
    if (seen.has(name)) return;
    seen.add(name);
    for (const { source, target } of edges.toReversed()) if (source === name) visit(target);
    order.unshift(name);
  }
  names.forEach(visit);
  return order;
}

const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / (numbers.length || 1);

/** Each box as near as it can be to those that lead to it. */
function place(boxes, layer) {
  for (const box of boxes) box.wanted = mean(box.above.map(({ x }) => x));
  boxes.sort((a, b) => a.wanted - b.wanted);
  let free = -Infinity;
  for (const box of boxes) {
    box.x = Math.max(box.wanted, free + box.width / 2);
    box.y = PADDING + NODE.height / 2 + layer * LAYER;
    free = box.x + box.width / 2 + GAP;
  }
  const drift = mean(boxes.map(({ x, wanted }) => x - wanted));
  for (const box of boxes) box.x -= drift;
}
