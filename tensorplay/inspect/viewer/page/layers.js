// Places some boxes in layers from the top down, and finds each edge a way between them.
// dagre does the work. This file keeps its input small, and lets edges come from and go to the outside.

const GAP_X = 22, GAP_Y = 28, WIDEST_LAYER = 1300;
// dagre's time grows faster than the number of layers that all its edges cross together.
const MOST_LAYERS_CROSSED = 800;
// The ends of the edges that come from outside, and of those that leave.
const ENTRY = { width: 0, height: 0 }, EXIT = { width: 0, height: 0 };

// Each box's distance from the top, along the longest path. An edge that closes a cycle is passed over.
function depthsOf(boxes, edges) {
  const tails = new Map(boxes.map((box) => [box, []]));
  for (const [tail, head] of edges) tails.get(head).push(tail);
  const depths = new Map();
  const depthOf = (box) => {
    if (!depths.has(box)) {
      depths.set(box, -1);
      depths.set(box, Math.max(-1, ...tails.get(box).map(depthOf)) + 1);
    }
    return depths.get(box);
  };
  [...boxes].reverse().forEach(depthOf);
  return depths;
}

// Unseen edges that wrap each layer that is too wide into a grid.
function wrappingEdges(boxes, depths) {
  const layers = [];
  for (const box of boxes) (layers[depths.get(box)] ??= []).push(box);
  return layers.flatMap((layer) => {
    const widths = layer.map((box) => box.foldedWidth + GAP_X);
    const columns = Math.ceil(Math.sqrt(layer.length / 2));
    const isWide = layer.length > 6 && widths.reduce((a, b) => a + b) > WIDEST_LAYER;
    return isWide ? layer.slice(columns).map((box, i) => [layer[i], box]) : [];
  });
}

// The shortest of the downward edges, as many as dagre can route quickly. The others are drawn straight.
function edgesToRoute(edges, depths) {
  const span = ([tail, head]) => depths.get(head) - depths.get(tail);
  const reached = new Set();
  let crossed = 0;
  return edges.filter((edge) => span(edge) > 0).sort((a, b) => span(a) - span(b)).filter((edge) => {
    // A box's first edge is what keeps it in its layer.
    const isFirst = !reached.has(edge[1]);
    reached.add(edge[1]);
    return (crossed += span(edge)) <= MOST_LAYERS_CROSSED || isFirst;
  });
}

// Boxes that read the same things from outside, as layers read a mask, branch off the edge to the deepest of them.
function trunksOf(boxes, depths) {
  const keyOf = (box) => Array.from(box.outsideTails, (tail) => tail.number).join();
  const entered = boxes.filter((box) => box.outsideTails).sort((a, b) => depths.get(a) - depths.get(b));
  const deepest = new Map(entered.map((box) => [keyOf(box), box]));
  const branches = entered.filter((box) => depths.get(box) > 0 && deepest.get(keyOf(box)) !== box);
  return new Map(branches.map((box) => [box, deepest.get(keyOf(box))]));
}

function runDagre(boxes, edges) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: GAP_X, edgesep: 10, ranksep: GAP_Y });
  const keys = new Map(boxes.map((box, number) => [box, `box${number}`]));
  for (const [{ width, height }, key] of keys) graph.setNode(key, { width, height });
  // The weight keeps a body's parameters together at its top.
  for (const [tail, head] of edges) graph.setEdge(keys.get(tail), keys.get(head), { weight: head.parameter ? 10 : 1 });
  dagre.layout(graph);
  return {
    centreOf: (box) => graph.node(keys.get(box)),
    pointsOf: (tail, head) => graph.edge(keys.get(tail), keys.get(head))?.points.slice(1, -1) ?? [],
  };
}

// ENTRY must be above all the layers, and EXIT below. Unseen edges to the ends of a longest path mostly see to that.
function framingEdges(boxes, edges, depths) {
  const last = boxes.reduce((a, b) => (depths.get(b) > depths.get(a) ? b : a));
  let first = last;
  const isAbove = ([tail, head]) => head === first && depths.get(tail) === depths.get(first) - 1;
  for (let edge; (edge = edges.find(isAbove)); ) first = edge[0];
  return [[ENTRY, first], [last, EXIT]];
}

// A box that still ends up level with one of them, or beyond, gets such an edge too.
function runFramed(boxes, edges) {
  const result = runDagre([ENTRY, ...boxes, EXIT], edges);
  const yOf = (box) => result.centreOf(box).y;
  const more = boxes.flatMap((box) => (yOf(box) <= yOf(ENTRY) ? [[ENTRY, box]] : yOf(box) >= yOf(EXIT) ? [[box, EXIT]] : []));
  return more.length ? runFramed(boxes, [...edges, ...more]) : result;
}

// Gives the size of the whole, each box's centre and the height of its layer, and the points of each route.
function inLayers(boxes, edges) {
  const inner = edges.filter(([tail, head]) => tail !== ENTRY && head !== EXIT);
  const wrapping = wrappingEdges(boxes, depthsOf(boxes, inner));
  const depths = depthsOf(boxes, [...inner, ...wrapping]);
  const framing = framingEdges(boxes, [...inner, ...wrapping], depths);
  const trunks = trunksOf(boxes, depths);
  depths.set(EXIT, Math.max(...depths.values()) + 1).set(ENTRY, -1);
  const routed = edgesToRoute(edges.filter(([tail, head]) => !(tail === ENTRY && trunks.has(head))), depths);
  const { centreOf, pointsOf } = runFramed(boxes, [...routed, ...wrapping, ...framing]);

  // A layer is as tall as its tallest box, and a route passes straight through all of it.
  const heights = new Map();
  for (const box of boxes) heights.set(centreOf(box).y, Math.max(box.height, heights.get(centreOf(box).y) ?? 0));
  const through = ({ x, y }) => (heights.has(y) ? [-0.5, 0.5].map((side) => ({ x, y: y + side * heights.get(y) })) : []);
  const routes = routed.map(([tail, head]) => ({ tail, head, points: pointsOf(tail, head).flatMap(through) }));
  for (const [head, trunk] of trunks) {
    const above = pointsOf(ENTRY, trunk).filter(({ y }) => y < centreOf(head).y);
    routes.push({ tail: ENTRY, head, points: above.flatMap(through) });
  }
  const places = boxes.map((box) => ({ box, x: centreOf(box).x, y: centreOf(box).y, layerHeight: heights.get(centreOf(box).y) }));
  return fromCorner(places, routes);
}

function fromCorner(places, routes) {
  const points = routes.flatMap((route) => route.points);
  const xs = [...places.flatMap(({ box, x }) => [x - box.width / 2, x + box.width / 2]), ...points.map(({ x }) => x)];
  const ys = places.flatMap(({ box, y }) => [y - box.height / 2, y + box.height / 2]);
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  for (const point of [...places, ...points]) Object.assign(point, { x: point.x - left, y: point.y - top });
  return { places, routes, width: Math.max(...xs) - left, height: Math.max(...ys) - top };
}
