// The scene as SVG. Whatever comes from the graph is set as text, and never parsed.

const canvas = document.getElementById("canvas");
const scene = document.getElementById("scene");
const itemOf = new WeakMap();

function shape(parent, tag, attributes, text) {
  const element = document.createElementNS(canvas.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

function across(tail, head) {
  const side = tail.left < head.left ? 1 : -1;
  const [x1, y1] = [tail.left + (side > 0) * tail.width, tail.top + tail.height / 2];
  const [x2, y2] = [head.left + (side < 0) * head.width, head.top + head.height / 2];
  return `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
}

function curve(tail, head) {
  if (tail.isUpward !== head.isUpward) return across(tail, head);
  const [x1, y1] = [tail.left + tail.width / 2, tail.top + !tail.isUpward * tail.height];
  const reach = Math.max(0, head.width / 2 - 10);
  const centre = head.left + head.width / 2;
  const [x2, y2] = [centre + Math.max(-reach, Math.min(reach, (x1 - centre) / 5)), head.top + head.isUpward * head.height];
  const bend = Math.max(14, Math.min(90, Math.abs(y2 - y1) / 2)) * (tail.isUpward ? -1 : 1);
  // A long straight edge would hide behind the items that it passes.
  const bow = Math.abs(y2 - y1) > 3 * GAP_Y && Math.abs(x2 - x1) < 60 ? -110 : 0;
  return `M${x1} ${y1}C${x1 + bow} ${y1 + bend} ${x2 + bow} ${y2 - bend} ${x2} ${y2}`;
}

function drawItem(parent, item, marks) {
  const kind = item.children ? (item.isOpen ? "open" : "folded") : "node";
  const classes = ["item", kind, item.role, ...Object.keys(marks).filter((mark) => marks[mark].has(item))];
  const group = shape(parent, "g", { class: classes.join(" "), transform: `translate(${item.left} ${item.top})` });
  const [title, detail] = textsOf(item);
  shape(group, "rect", { width: item.width, height: item.height, rx: item.role === "input" && !item.children ? 14 : 5, fill: data.colours[item.role] });
  shape(group, "text", { class: "title", x: item.isOpen ? 8 : item.width / 2, y: 15 - !detail }, title);
  if (!item.isOpen) shape(group, "text", { class: "detail", x: item.width / 2, y: 29 }, detail);
  shape(group, "title", {}, item.name ?? item.label);
  itemOf.set(group, item);
}

function draw({ items, edges }, selected, found) {
  const related = selected ? [...selected.gradients, ...(selected.forward === null ? [] : [nodes[selected.forward]])] : [];
  const marks = {
    found: new Set(found.map(shownFor)),
    linked: new Set(related.map(shownFor)),
    selected: new Set(selected ? [shownFor(selected)] : []),
  };
  const fragment = document.createDocumentFragment();
  for (const item of items) if (item.isOpen) drawItem(fragment, item, marks);
  for (const [tail, head] of edges) {
    const isNear = marks.selected.has(tail) || marks.selected.has(head);
    shape(fragment, "path", { class: `edge ${isNear ? "near" : tail.isUpward !== head.isUpward ? "faint" : ""}`, d: curve(tail, head) });
  }
  for (const item of marks.linked) {
    const ends = [shownFor(selected), item].sort((a, b) => a.top - b.top);
    if (ends[0] !== ends[1]) shape(fragment, "path", { class: "link", d: curve(...ends) });
  }
  for (const item of items) if (!item.isOpen) drawItem(fragment, item, marks);
  scene.replaceChildren(fragment);
}

// A point of the scene is at `offset + scale * point` on the canvas.
const camera = { x: 0, y: 0, scale: 1 };

function moveCamera(x, y, scale = camera.scale) {
  Object.assign(camera, { x, y, scale });
  scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

function zoomAt(x, y, factor) {
  const scale = Math.max(0.005, Math.min(4, camera.scale * factor));
  const ratio = scale / camera.scale;
  moveCamera(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, scale);
}

// Centres an item. If it is too large at this scale, its top is shown.
function lookAt(item, scale) {
  const { width, height } = canvas.getBoundingClientRect();
  const top = Math.max(0, (height - item.height * scale) / 2);
  moveCamera(width / 2 - (item.left + item.width / 2) * scale, top - item.top * scale, scale);
}

function fit(item, smallest = 0.005) {
  const { width, height } = canvas.getBoundingClientRect();
  lookAt(item, Math.max(smallest, Math.min(1.2, width / item.width, height / item.height)));
}
