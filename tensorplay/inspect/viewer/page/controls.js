// Connects the pointer, the keys and the buttons to the actions, and starts the page.

const KEY_STEP = 80, KEY_ZOOM = 1.25, NARROW_WINDOW = 900;
const byId = (id) => document.getElementById(id);

let drag = null;
canvas.onpointerdown = (event) => {
  if (event.button !== 0 || event.ctrlKey) return;
  drag = { x: event.clientX, y: event.clientY, item: itemOf.get(event.target.closest("[role=button]")), hasMoved: false };
  canvas.setPointerCapture(event.pointerId);
};
canvas.onpointermove = ({ clientX: x, clientY: y }) => {
  if (!drag || !(drag.hasMoved ||= Math.hypot(x - drag.x, y - drag.y) > 4)) return;
  pan(drag.x - x, drag.y - y);
  Object.assign(drag, { x, y });
};
canvas.onpointerup = () => {
  if (drag && !drag.hasMoved) activate(drag.item);
  drag = null;
};
canvas.onpointercancel = () => (drag = null);
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const factor = Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002));
  zoom(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
}, { passive: false });

function foldAtSelection() {
  const group = selected && shownFor(selected).parent;
  if (!group || group === root) refold(foldLevel);
  else toggle(group);
}

function unfoldAtSelection() {
  if (selected && shownFor(selected) !== selected) toggle(shownFor(selected));
  else if (selected) keepingInPlace(selected, unfoldLevel);
  else refold(unfoldLevel);
}

const KEYS = new Map(Object.entries({
  ArrowLeft: () => pan(-KEY_STEP, 0),
  ArrowRight: () => pan(KEY_STEP, 0),
  ArrowUp: () => pan(0, -KEY_STEP),
  ArrowDown: () => pan(0, KEY_STEP),
  "+": () => zoom(KEY_ZOOM),
  "=": () => zoom(KEY_ZOOM),
  "-": () => zoom(1 / KEY_ZOOM),
  0: fitAll,
  "[": foldAtSelection,
  "]": unfoldAtSelection,
  "/": () => search.select(),
  Escape: () => select(null),
}));

document.onkeydown = (event) => {
  // Some keyboards need AltGr, which is Ctrl and Alt together, for a bracket.
  const isShortcut = (event.ctrlKey || event.altKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (event.target === search || isShortcut) return;
  const item = itemOf.get(event.target);
  const action = item && ["Enter", " "].includes(event.key) ? () => activate(item) : KEYS.get(event.key);
  if (action) event.preventDefault(), action();
};
document.onkeyup = (event) => {
  if (event.key === "Tab" && itemOf.has(event.target)) bringIntoView(itemOf.get(event.target));
};

search.oninput = find;
search.onkeydown = (event) => {
  // While CJK text is being composed, Enter and Escape belong to the input method.
  if (event.isComposing) return;
  if (event.key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
  if (event.key === "Escape") event.preventDefault(), search.blur();
};

byId("previous").onclick = () => goToMatch(-1);
byId("next").onclick = () => goToMatch(1);
byId("position").onclick = () => (select(null), setPanelOpen(true));
byId("fit").onclick = fitAll;
byId("fold").onclick = () => refold(foldAll);
byId("unfold").onclick = () => refold(unfoldLevel);
byId("details").onclick = () => setPanelOpen(byId("side").hidden);
byId("close").onclick = () => setPanelOpen(false);
byId("shading").onchange = (event) => (shadeBy(event.target.value || null), showLegend());
window.onpopstate = ({ state }) => (nodes[state] ? goTo(nodes[state]) : select(null));

function showLegend() {
  const legend = byId("legend");
  const add = (text, colour) => (write("span", text, "key", legend).style.background = colour);
  legend.replaceChildren();
  if (measure) [["none", 0], ["some", 0.15], [`most ${measure}`, 1]].forEach(([text, share]) => add(text, shade(share)));
  else Object.entries(data.colours).filter(([role]) => root.roles.has(role)).forEach((key) => add(...key));
  if (root.roles.has("gradient")) write("span", "a node and its gradient, or a carry and its next value", "dashes", legend);
  if (root.onHost) write("span", "host", "tag host", legend), write("span", "runs in NumPy", "", legend);
  if (root.memory) write("span", "peak", "tag peak", legend), write("span", "alive at the peak", "", legend);
}

function start() {
  setPanelOpen(innerWidth >= NARROW_WINDOW);
  refold(unfoldAtFirst);
  showSelection();
}

byId("count").textContent = counted(nodes.length, "node");
for (const key of Object.keys(MEASURES)) byId("shading").add(new Option(`Shade by ${key}`, key, false, key === measure));
byId("shading").hidden = !measure;
showLegend();
history.replaceState(null, "");
// A page in a hidden tab of a notebook has no size yet, and starts when it gets one.
const resized = () => (layout ? moveCamera() : canvas.clientWidth && canvas.clientHeight && start());
resized();
new ResizeObserver(resized).observe(canvas.parentElement);
