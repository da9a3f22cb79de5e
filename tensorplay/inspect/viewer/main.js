// The state of the page, and what the pointer and the keys do to it.

const FIRST_BUDGET = 40, UNFOLD_BUDGET = 3000, READABLE_SCALE = 0.55;
const root = buildTree();
const search = document.getElementById("search");
let layout, selected = null, found = [];

function refresh() {
  layout = layOut(root);
  draw(layout, selected, found);
}

function select(node) {
  selected = node;
  if (node) showNode(node, goTo);
  else if (search.value) showFound(found, goTo);
  else showHelp();
  draw(layout, selected, found);
}

function goTo(node) {
  for (let group = node.parent; group; group = group.parent) group.isOpen = true;
  layout = layOut(root);
  select(node);
  lookAt(node, Math.max(camera.scale, 0.9));
}

// The group's top edge stays where it is on the screen.
function toggle(group) {
  const [x, y] = [group.left + group.width / 2, group.top];
  group.isOpen = !group.isOpen;
  refresh();
  moveCamera(camera.x + (x - group.left - group.width / 2) * camera.scale, camera.y + (y - group.top) * camera.scale);
}

function refold(change) {
  change();
  refresh();
  fit(root, READABLE_SCALE);
}

let drag = null;
canvas.onpointerdown = (event) => {
  drag = { x: event.clientX, y: event.clientY, from: { ...camera }, target: event.target.closest(".item"), hasMoved: false };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = (event) => {
  if (!drag) return;
  const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
  drag.hasMoved ||= Math.hypot(x, y) > 4;
  if (drag.hasMoved) moveCamera(drag.from.x + x, drag.from.y + y);
};
canvas.onpointerup = () => {
  const item = drag && itemOf.get(drag.target);
  if (drag && !drag.hasMoved) item?.children ? toggle(item) : select(item ?? null);
  drag = null;
};
canvas.onpointercancel = () => (drag = null);
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoomAt(event.clientX - left, event.clientY - top, Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)));
}, { passive: false });

search.oninput = () => {
  const query = search.value.toLowerCase();
  const matches = (node) => [fullName(node), node.op, data.sources[node.source][0].split(/[\\/]/).at(-1)].some((text) => text.toLowerCase().includes(query));
  const isExact = (node) => node.name.toLowerCase() === query;
  found = query ? nodes.filter(matches).sort((a, b) => isExact(b) - isExact(a)) : [];
  select(null);
};
search.onkeydown = (event) => {
  if (event.key === "Enter" && found.length) goTo(found[(found.indexOf(selected) + 1) % found.length]);
};
document.onkeydown = (event) => {
  if (event.key === "Escape") select(null);
  if (event.key !== "/" || event.target === search) return;
  event.preventDefault();
  search.focus();
};
document.getElementById("fit").onclick = () => fit(root);
document.getElementById("fold").onclick = () => refold(() => groupsIn(root).forEach((group) => (group.isOpen = false)));
document.getElementById("unfold").onclick = () => refold(() => unfoldLevel(root, UNFOLD_BUDGET));

document.getElementById("count").textContent = `${nodes.length.toLocaleString("en")} nodes`;
for (const [role, colour] of Object.entries(data.colours)) {
  const key = Object.assign(document.createElement("span"), { textContent: role });
  document.getElementById("legend").appendChild(key).style.background = colour;
}
showHelp();
refold(() => {
  while (unfoldLevel(root, FIRST_BUDGET));
});
