// Gives each shown item its place in the scene, and each edge its points. Every open group is laid out
// on its own, in up to three columns: the model, its gradients, and the optimiser.

const PADDING = 14, COLUMN_GAP = 64, MOST_ENTRIES_COMPARED = 30;

function columnOf(item) {
  const isAll = (...roles) => [...rolesOf(item).keys()].every((role) => roles.includes(role));
  return isAll("optimiser") ? 2 : isAll("gradient", "aggregation") ? 1 : 0;
}

// The groups that an edge leaves and those that it enters, each list from its end to a child of the group around both.
function waysOut(tail, head) {
  const [up, down] = [lineage(tail), lineage(head)];
  while (up.at(-1) === down.at(-1)) up.pop(), down.pop();
  return [up, down];
}

// A `group` node, such as an optimiser's step, reads no values, and has one arrow from each whole scope.
const arrows = nodes.flatMap((node) => tailsOf(node).map((tail) => [node.op === "group" ? waysOut(tail, node)[0].at(-1) : tail, node]));

// Tells each group of the edges among its children, and of those to and from the outside. Folding changes none.
function collectEdges() {
  for (const item of [...nodes, ...groupsIn(root)]) item.column = columnOf(item);
  for (const [tail, head] of arrows) {
    const [up, down] = waysOut(tail, head);
    if (up.at(-1).column !== down.at(-1).column) continue;
    (up.at(-1).heads ??= new Set()).add(down.at(-1));
    for (const item of up.slice(0, -1)) item.hasExit = true;
    for (const item of down.slice(0, -1)) (item.outsideTails ??= new Set()).add(tail);
  }
}

function edgesAmong(items) {
  return items.flatMap((item) => [
    ...(item.outsideTails ? [[ENTRY, item]] : []),
    ...Array.from(item.heads ?? [], (head) => [item, head]),
    ...(item.hasExit ? [[item, EXIT]] : []),
  ]);
}

// A group is laid out again only when the size of one of its children has changed.
function sizeItem(item) {
  sizeBox(item);
  item.foldedWidth ??= item.width;
  if (!item.isOpen) return;
  item.children.forEach(sizeItem);
  const sizes = item.children.map((child) => `${child.width} ${child.height}`).join();
  if (sizes !== item.sizes) {
    const columns = [0, 1, 2].map((column) => item.children.filter((child) => child.column === column));
    item.columns = columns.filter((items) => items.length).map((items) => inLayers(items, edgesAmong(items)));
    item.sizes = sizes;
  }
  item.innerWidth = item.columns.reduce((sum, column) => sum + column.width + COLUMN_GAP, -COLUMN_GAP);
  item.width = Math.max(item.width, item.innerWidth + 2 * PADDING);
  item.height += Math.max(0, ...item.columns.map((column) => column.height)) + PADDING + 6;
}

// A column is laid out with no knowledge of the outside, so the edges into it may cross less in its mirror image.
function isBetterMirrored({ places, routes }) {
  const centres = new Map(places.map(({ box, x }) => [box, x]));
  const ends = routes.filter(({ tail }) => tail === ENTRY).slice(0, MOST_ENTRIES_COMPARED).map(({ head, points }) => {
    const sources = Array.from(head.outsideTails, (tail) => middleOf(waysOut(tail, head)[0].at(-1)).x);
    return { from: sources.reduce((a, b) => a + b) / sources.length, to: points[0]?.x ?? centres.get(head) };
  });
  const agreements = ends.flatMap((a) => ends.map((b) => Math.sign(a.from - b.from) * Math.sign(a.to - b.to)));
  return agreements.reduce((a, b) => a + b, 0) < 0;
}

// Gradients flow upwards, so that each lies beside the layer that it is for.
function placeChildren(group) {
  let left = group.left + (group.width - group.innerWidth) / 2;
  const top = group.top + TITLE_HEIGHT + 6;
  for (const { places, routes, width, height } of group.columns) {
    const isUpward = group.isUpward || places.some(({ box }) => box.column === 1 && box.label === "gradients");
    const isMirrored = isBetterMirrored({ places, routes });
    const inScene = ({ x, y }) => ({ x: left + (isMirrored ? width - x : x), y: top + (isUpward ? height - y : y) });
    for (const { box, layerHeight, ...centre } of places) {
      const { x, y } = inScene(centre);
      Object.assign(box, { left: x - box.width / 2, top: y - box.height / 2, layerHeight, isUpward, routes: new Map() });
    }
    for (const { tail, head, points } of routes) {
      if (tail === ENTRY) head.routes.set(ENTRY, points.map(inScene));
      else tail.routes.set(head, points.map(inScene));
    }
    left += width + COLUMN_GAP;
  }
  group.children.filter((child) => child.isOpen).forEach(placeChildren);
}

function middleOf(item) {
  return { x: item.left + item.width / 2, y: item.top + item.height / 2 };
}

// The points from an item out through the groups around it. `side` is ENTRY or EXIT.
function pointsOutwards(items, side) {
  const sign = (item) => ((side === EXIT) === item.isUpward ? -0.5 : 0.5);
  const points = [{ x: middleOf(items[0]).x, y: middleOf(items[0]).y + sign(items[0]) * items[0].height }];
  for (const item of items) {
    points.push({ x: points.at(-1).x, y: middleOf(item).y + sign(item) * item.layerHeight });
    const route = (item !== items.at(-1) && item.routes.get(side)) || [];
    points.push(...(side === EXIT ? route : [...route].reverse()));
  }
  return points;
}

// The edge's points from tail to head, or null if it goes from one column to another.
function pointsBetween(tail, head) {
  const [up, down] = waysOut(tail, head);
  if (up.at(-1).column !== down.at(-1).column) return null;
  const middle = up.at(-1).routes.get(down.at(-1)) ?? [];
  return [...pointsOutwards(up, EXIT), ...middle, ...pointsOutwards(down, ENTRY).reverse()];
}

function shownEdges() {
  const tails = new Map();
  for (const [tail, head] of arrows.map((ends) => ends.map(shownFor))) {
    if (tail !== head) tails.set(head, (tails.get(head) ?? new Set()).add(tail));
  }
  return [...tails].flatMap(([head, all]) => Array.from(all, (tail) => ({ tail, head, points: pointsBetween(tail, head) })));
}

// Everything that is shown, outer groups first, and the edges.
function layOut() {
  sizeItem(root);
  placeChildren(Object.assign(root, { left: 0, top: 0, isUpward: false }));
  return { items: shownIn(root), edges: shownEdges() };
}

collectEdges();
