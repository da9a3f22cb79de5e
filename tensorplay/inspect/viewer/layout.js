// Places each open group's children in layers, along the edges. Groups nest as boxes.

const GAP_X = 16, GAP_Y = 28, PADDING = 12, TITLE = 22, LETTER = 7.3, SMALL_LETTER = 6.1;
const WIDEST_LAYER = 1800;

function textsOf(item) {
  if (item.children) return [`${item.isOpen ? "−" : "+"} ${shortened(item.label, 40)}`, `${item.size.toLocaleString("en")} nodes`];
  if (item.op === "constant" && item.formula.length <= 12) return [item.formula, ""];
  const op = item.label.replace(/_\d+$/, "") === item.op ? "" : `${item.op} `;
  return [shortened(item.label, 32), shortened(op + item.shape, 40)];
}

// The distinct edges between what is shown, and for each item, the siblings that it reads from.
function shownEdges() {
  const heads = new Map();
  for (const node of nodes) {
    const head = shownFor(node);
    if (!heads.has(head)) heads.set(head, new Set());
    for (const source of node.sources) heads.get(head).add(shownFor(source));
  }
  const edges = [...heads].flatMap(([head, tails]) => [...tails].filter((tail) => tail !== head).map((tail) => [tail, head]));
  const above = new Map();
  for (const [tail, head] of edges) {
    const around = new Map();
    for (let item = tail; item.parent; item = item.parent) around.set(item.parent, item);
    let item = head;
    while (!around.has(item.parent)) item = item.parent;
    if (!above.has(item)) above.set(item, new Set());
    above.get(item).add(around.get(item.parent));
  }
  return { edges, above };
}

// Folded groups can read from each other in a circle; the edge that closes one is passed over.
function layersOf(children, sources, readers) {
  const ranks = new Map();
  const rankOf = (item) => {
    if (!ranks.has(item)) {
      ranks.set(item, -1);
      ranks.set(item, Math.max(-1, ...sources(item).map(rankOf)) + 1);
    }
    return ranks.get(item);
  };
  [...children].reverse().forEach(rankOf);
  // Whatever has fewer sources than readers sinks to just above its first reader.
  for (const item of [...children].sort((a, b) => ranks.get(b) - ranks.get(a))) {
    const later = readers(item).map((other) => ranks.get(other)).filter((rank) => rank > ranks.get(item));
    if (later.length > sources(item).length) ranks.set(item, Math.min(...later) - 1);
  }
  const layers = [];
  for (const item of children) (layers[ranks.get(item)] ??= []).push(item);
  return layers.filter(Boolean).flatMap(wrapped);
}

function wrapped(layer) {
  const rows = [[]];
  let width = 0;
  for (const item of layer) {
    if (width > 0 && width + item.width > WIDEST_LAYER) {
      rows.push([]);
      width = 0;
    }
    rows.at(-1).push(item);
    width += item.width + GAP_X;
  }
  return rows;
}

// Puts each item of a layer as near to its neighbours' mean as the others allow.
function spread(layer, neighboursOf) {
  for (const item of layer) {
    const neighbours = neighboursOf(item);
    item.wanted = neighbours.length ? neighbours.reduce((sum, other) => sum + other.x, 0) / neighbours.length : item.x;
  }
  layer.sort((a, b) => a.wanted - b.wanted);
  const blocks = [];
  for (const item of layer) {
    let block = { items: [item], width: item.width + GAP_X, left: item.wanted - item.width / 2 };
    while (blocks.length && blocks.at(-1).left + blocks.at(-1).width > block.left) {
      const before = blocks.pop();
      const items = [...before.items, ...block.items];
      const left = (before.left * before.items.length + (block.left - before.width) * block.items.length) / items.length;
      block = { items, width: before.width + block.width, left };
    }
    blocks.push(block);
  }
  for (let { items, left } of blocks) {
    for (const item of items) [item.x, left] = [left + item.width / 2, left + item.width + GAP_X];
  }
}

// Sets the centre of each child from the corner of a column that starts at `start`; gives its size.
function arrange(children, above, start, isUpward) {
  const among = new Set(children);
  const sources = (child) => [...(above.get(child) ?? [])].filter((other) => among.has(other));
  const readers = (child) => children.filter((other) => above.get(other)?.has(child));
  const neighbours = (child) => [...sources(child), ...readers(child)];
  const layers = layersOf(children, sources, readers);
  layers.forEach((layer) => spread(layer, sources));
  for (let round = 0; round < 3; round++) {
    [...[...layers].reverse(), ...layers].forEach((layer) => spread(layer, neighbours));
  }
  const left = Math.min(...children.map((child) => child.x - child.width / 2)) - PADDING - start;
  let top = TITLE + 4;
  for (const layer of isUpward ? layers.reverse() : layers) {
    const height = Math.max(...layer.map((child) => child.height));
    for (const child of layer) [child.x, child.y] = [child.x - left, top + height / 2];
    top += height + GAP_Y;
  }
  return [Math.max(...children.map((child) => child.x + child.width / 2 + PADDING)), top - GAP_Y + PADDING];
}

// The top level's gradients have a column of their own, and flow up it, beside the forward pass.
function measure(item, above, isUpward) {
  const [title, detail] = textsOf(item);
  item.width = Math.max(title.length * LETTER, detail.length * SMALL_LETTER) + 18;
  item.height = detail ? 36 : 20;
  item.isUpward = isUpward;
  if (!item.isOpen) return;
  const isBeside = (child) => !item.parent && child.children && child.label === "gradients";
  item.children.forEach((child) => measure(Object.assign(child, { x: 0 }), above, isUpward || Boolean(isBeside(child))));
  let start = 0;
  for (const column of [item.children.filter((child) => !isBeside(child)), item.children.filter(isBeside)]) {
    if (!column.length) continue;
    const [width, height] = arrange(column, above, start, isUpward);
    [item.width, item.height] = [Math.max(item.width, width), Math.max(item.height, height)];
    start = width + 3 * GAP_X;
  }
}

// Everything that is shown, outer groups first, with its corner in the scene; and the edges.
function layOut(root) {
  const { edges, above } = shownEdges();
  measure(root, above, false);
  const items = [];
  const place = (group) => {
    for (const child of group.isOpen ? group.children : []) {
      child.left = group.left + child.x - child.width / 2;
      child.top = group.top + child.y - child.height / 2;
      items.push(child);
      place(child);
    }
  };
  place(Object.assign(root, { left: 0, top: 0 }));
  return { items, edges };
}
