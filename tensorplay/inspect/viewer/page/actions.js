// The state of the page, and what can be done to it.

const UNFOLD_BUDGET = 2000, FIRST_BUDGET = 60;
const search = document.getElementById("search");
let layout, selected = null, found = [];

function refresh() {
  layout = layOut();
  draw(layout, selected, found);
}

function setPanelOpen(isOpen) {
  document.getElementById("side").hidden = !isOpen;
  document.getElementById("details").setAttribute("aria-pressed", isOpen);
  moveCamera();
}

function showSelection() {
  if (selected) showNode(selected, goTo);
  else if (search.value.trim()) showFound(found, goTo);
  else showHelp(goTo);
  const [position, total] = [found.indexOf(selected) + 1, found.length.toLocaleString("en")];
  document.getElementById("matches").hidden = !search.value.trim();
  document.getElementById("position").textContent = position ? `${position.toLocaleString("en")} of ${total}` : `${total} found`;
  draw(layout, selected, found);
}

// Each selection is an entry in the browser's history, which is what lets Back return to it.
function select(node) {
  selected = node;
  if ((node?.number ?? null) !== history.state) history.pushState(node?.number ?? null, "");
  if (node) setPanelOpen(true);
  showSelection();
}

function goTo(node) {
  for (const group of lineage(node.parent)) group.isOpen = true;
  layout = layOut();
  select(node);
  lookAt(node, Math.max(camera.scale, 1));
}

function find() {
  found = findNodes(search.value);
  selected = null;
  showSelection();
}

// `step` is 1 for the next match, and -1 for the one before.
function goToMatch(step) {
  const position = found.indexOf(selected);
  if (found.length) goTo(found.at(position < 0 ? Math.min(step, 0) : (position + step) % found.length));
}

// Lays the scene out again after `change`, and keeps the top of an item where it is on the screen.
function keepingInPlace(item, change) {
  const [x, y] = [middleOf(item).x, item.top];
  change();
  refresh();
  moveCamera(camera.x + middleOf(item).x - x, camera.y + item.top - y);
}

function toggle(group) {
  keepingInPlace(group, () => (group.isOpen = !group.isOpen));
  bringIntoView(group);
}

function activate(item) {
  if (item?.children) toggle(item);
  else select(item ?? null);
}

function refold(change) {
  change();
  refresh();
  fitReadably();
}

function foldedGroups() {
  return shownIn(root).filter((item) => item.children && !item.isOpen);
}

// Opens the outermost folded groups, the smallest first, while the items shown stay within a budget.
function unfoldLevel() {
  let shown = shownIn(root).length;
  for (const group of foldedGroups().sort((a, b) => a.size - b.size)) {
    group.isOpen = (shown += group.children.length) <= UNFOLD_BUDGET;
  }
}

// Closes the innermost open groups.
function foldLevel() {
  const open = shownIn(root).filter((item) => item.isOpen);
  for (const group of open.filter((each) => !each.children.some((child) => child.isOpen))) group.isOpen = false;
}

function foldAll() {
  for (const group of groupsIn(root)) group.isOpen = false;
}

// Opens these groups, unless the graph would then be too large to read at once. Says whether it did.
function tryUnfolding(groups) {
  if (!groups.length || groups.reduce((sum, group) => sum + group.children.length, shownIn(root).length) > FIRST_BUDGET) return false;
  groups.forEach((group) => (group.isOpen = true));
  sizeItem(root);
  const fits = scaleToFit(root) >= READABLE_SCALE;
  groups.forEach((group) => (group.isOpen = fits));
  return fits;
}

// The first view shows the layers: it opens a scope that wraps most of the model, and then whatever fits.
function unfoldAtFirst() {
  const modelSize = root.children.reduce((sum, child) => sum + (child.column ? 0 : child.size ?? 1), 0);
  const holds = (group, kind) => group.children.some((child) => child.kind === kind && child.column === 0);
  // A loop, or a scope around one such as a solver's, is one step of the model however many nodes it has.
  const isOneStep = (group) => group.kind === "control" || (holds(group, "control") && !holds(group, "scope"));
  const isWrapper = (group) => group.column === 0 && group.size > 0.6 * modelSize && group.kind !== "run" && !isOneStep(group);
  for (let wrapper; (wrapper = foldedGroups().find(isWrapper)); ) wrapper.isOpen = true;
  const foldedIn = (column) => foldedGroups().filter((group) => group.column === column);
  while (tryUnfolding(foldedIn(0)));
  tryUnfolding(foldedIn(1));
}

function shadeBy(key) {
  measure = key;
  refresh();
  showSelection();
}
