// The scene as SVG. Whatever comes from the graph is set as text, and never parsed.

const itemOf = new WeakMap();
const STEEPEST_ACROSS = 160, CURVE_SAMPLES = 40;

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS(canvas.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// A cubic curve from the side of one box to the side of another. Both its control points are at x = bend.
function curveAcross(tail, head) {
  // An open group is joined at the height of the other box, if it reaches that far.
  const heightAt = (box, other) => (box.isOpen ? Math.max(box.top + 20, Math.min(box.top + box.height - 20, middleOf(other).y)) : middleOf(box).y);
  const [y1, y2] = [heightAt(tail, head), heightAt(head, tail)];
  const isRightward = head.left > tail.left + tail.width, isLeftward = tail.left > head.left + head.width;
  const [x1, x2] = [tail.left + !isLeftward * tail.width, head.left + !isRightward * head.width];
  // Boxes above each other are joined around their right sides.
  const bend = isRightward || isLeftward ? (x1 + x2) / 2 : Math.max(x1, x2) + 60;
  return { x1, y1, bend, x2, y2 };
}

function pathAcross(tail, head) {
  const { x1, y1, bend, x2, y2 } = curveAcross(tail, head);
  return `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}`;
}

// An edge that passes behind a box looks like two edges of that box.
function passesBehind(boxes, [tail, head]) {
  const { x1, y1, bend, x2, y2 } = curveAcross(tail, head);
  const level = boxes.filter((box) => box.top < Math.max(y1, y2) && box.top + box.height > Math.min(y1, y2));
  const cubic = (a, b, c, d, t) => (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t ** 3 * d;
  return Array.from({ length: CURVE_SAMPLES }, (_, i) => (i + 0.5) / CURVE_SAMPLES).some((t) => {
    const [x, y] = [cubic(x1, bend, bend, x2, t), cubic(y1, y1, y2, y2, t)];
    return level.some(({ left, top, width, height }) => left < x && x < left + width && top < y && y < top + height);
  });
}

// Vertical at each point. Several edges into one box arrive apart, each on the side that it comes from.
function pathThrough(points, head) {
  const { x } = points.at(-1);
  const before = points.at(-3).x;
  const reach = Math.max(0, head.width / 2 - 14);
  const lean = Math.max(-reach, Math.min(reach, (before - x) / 3));
  const moved = points.map((point, i) => (i < points.length - 2 ? point : { x: x + lean, y: point.y }));
  const curves = moved.slice(1).map((to, i) => {
    const [from, middle] = [moved[i], (moved[i].y + to.y) / 2];
    return from.y === to.y && from.x === to.x ? "" : `C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}`;
  });
  return `M${moved[0].x} ${moved[0].y}${curves.join("")}`;
}

// Nearly every layer has edges to the other columns, so of those into one box only the shortest is drawn, if it is level
// and its way is clear. The optimiser reads all the gradients alike, and has one edge from their whole box.
function fewEdgesAcross({ items, edges }) {
  const ends = ({ tail, head }) => (head.column === 2 ? waysOut(tail, head).map((way) => way.at(-1)) : [tail, head]);
  const length = ([tail, head]) => Math.hypot(tail.left - head.left, 4 * (tail.top - head.top));
  const isLevel = ([tail, head]) => Math.abs(tail.top - head.top) < STEEPEST_ACROSS;
  const longestFirst = edges.filter((edge) => !edge.points).map(ends).filter(isLevel).sort((a, b) => length(b) - length(a));
  const boxes = items.filter((item) => !item.isOpen);
  return [...new Map(longestFirst.map((edge) => [edge[1], edge])).values()].filter((edge) => !passesBehind(boxes, edge));
}

// Every edge of the selected item is drawn.
function drawEdges(parent, layout, selected) {
  for (const [tail, head] of fewEdgesAcross(layout)) shape(parent, "path", { class: "edge across", d: pathAcross(tail, head) });
  for (const { tail, head, points } of layout.edges) {
    const near = tail === selected || head === selected ? "near" : "";
    if (points) shape(parent, "path", { class: `edge ${near}`, d: pathThrough(points, head) });
    else if (near) shape(parent, "path", { class: "edge across near", d: pathAcross(tail, head) });
  }
}

function drawBadges(group, item) {
  badgesOf(item).forEach((badge, i) => {
    const element = shape(group, "g", { class: `badge ${badge}`, transform: `translate(${item.width - 26 - 36 * i} -8)` });
    shape(element, "rect", { width: 34, height: 13, rx: 6.5 });
    shape(element, "text", { x: 17, y: 10 }, badge);
  });
}

function drawItem(parent, item, marks, colourOf) {
  const state = item.children ? (item.isOpen ? "open" : "folded") : "node";
  const classes = ["item", state, item.role, item.kind, item.brief && "brief", ...Object.keys(marks).filter((mark) => marks[mark].has(item))];
  const group = shape(parent, "g", { class: classes.filter(Boolean).join(" "), transform: `translate(${item.left} ${item.top})` });
  const name = item.children ? item.label : fullName(item);
  const { width, height } = item;
  const isRound = !item.children && (item.role === "input" || item.brief || item.parameter);
  shape(group, "rect", { width, height, rx: isRound ? height / 2 : 7, fill: colourOf(item) });
  // Only its title folds an open group. The rest of it is background.
  const handle = item.isOpen ? shape(group, "g", { class: "handle" }) : group;
  if (item.isOpen) shape(handle, "rect", { width, height: TITLE_HEIGHT, rx: 7 });
  shape(handle, "text", { class: "title", x: item.isOpen ? TEXT_MARGIN : width / 2, y: item.brief ? 13 : 17 }, item.title);
  if (item.detail) shape(handle, "text", { class: "detail", x: width / 2, y: 32 }, item.detail);
  if (!item.isOpen) drawBadges(group, item);
  shape(handle, "title", {}, name);
  handle.setAttribute("tabindex", 0);
  handle.setAttribute("role", "button");
  if (item.children) handle.setAttribute("aria-expanded", item.isOpen);
  itemOf.set(handle, item);
  item.element = handle;
}

// The other side of a gradient, or of a loop's carry.
function counterparts(node) {
  return linked(node, "gradients", "gradientOf", "gradientNodes", "forward", "originals", "becomes", "nexts");
}

function draw(layout, selected, found) {
  const focused = itemOf.get(document.activeElement);
  const shown = selected && shownFor(selected);
  const marks = {
    found: new Set(found.map(shownFor)),
    linked: new Set((selected ? counterparts(selected) : []).map(shownFor)),
    selected: new Set([shown]),
  };
  const fragment = document.createDocumentFragment();
  const colourOf = palette(layout.items);
  // Open groups are translucent, so edges show through them and pass behind their titles.
  drawEdges(fragment, layout, shown);
  for (const item of layout.items) drawItem(fragment, item, marks, colourOf);
  for (const item of marks.linked) if (item !== shown) shape(fragment, "path", { class: "link", d: pathAcross(shown, item) });
  scene.replaceChildren(fragment);
  if (focused) shownFor(focused).element.focus({ preventScroll: true });
}
