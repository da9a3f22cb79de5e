// The nodes, the links between them, and the tree of groups that they are drawn in.
// An item is a node or a group. Only a group has `children`.

const data = JSON.parse(document.getElementById("data").textContent);
const nodes = data.nodes;
// A group with more children folds some into runs, so that unfolding it is quick in any graph.
const MOST_CHILDREN = 100, SHORTEST_RUN = 4;
// More nodes than this in a row, such as those that make an attention mask, would push the layers beside them out of sight.
const MOST_BETWEEN_LAYERS = 20;

// For each kind of link, what its first node calls the second ones, and the reverse.
const LINK_NAMES = {
  gradient: ["gradients", "gradientOf"],
  rule: ["gradientNodes", "forward"],
  copy: ["copies", "originals"],
  parameter: ["parameters", "owners"],
  start: ["entersAs", "starts"],
  row: ["entersAs", "rowOf"],
  next: ["becomes", "nexts"],
  result: ["resultOf", "results"],
  exit: ["outsideReaders", "insideSources"],
  input: ["readers", "sources"],
};

function linked(node, ...names) {
  return names.flatMap((name) => node.links[name] ?? []);
}

function linkNodes() {
  nodes.forEach((node, number) => Object.assign(node, { number, links: {} }));
  const inputs = nodes.flatMap((node) => [...new Set(node.inputs)].map((source) => ["input", source, node.number]));
  for (const [kind, first, second] of [...inputs, ...data.links]) {
    const [forwards, backwards] = LINK_NAMES[kind];
    (nodes[first].links[forwards] ??= []).push(nodes[second]);
    (nodes[second].links[backwards] ??= []).push(nodes[first]);
  }
}

function fullName(node) {
  return [...node.path, node.parameter ?? node.name].join(":");
}

function buildItem(member) {
  if (typeof member === "number") return nodes[member];
  const children = member.members.map(buildItem);
  // The box of a body ends with the node that owns it. Links and arrows look for that node there, so it is in no run.
  const owner = member.kind === "control" ? children.splice(-1) : [];
  return newGroup(member.label, member.kind, [...withRuns(children), ...owner]);
}

function newGroup(label, kind, children) {
  const group = { label, kind, children, isOpen: false, roles: new Map(), size: 0, weights: 0 };
  for (const child of children) {
    child.parent = group;
    group.size += child.size ?? 1;
    group.weights += child.weights ?? 0;
    for (const [role, count] of rolesOf(child)) group.roles.set(role, (group.roles.get(role) ?? 0) + count);
  }
  // It takes the colour of most of its nodes that compute something.
  const votes = ([role, count]) => (role === "constant" || role === "input" ? 0 : count);
  group.role = [...group.roles].sort((a, b) => votes(b) - votes(a))[0]?.[0];
  return group;
}

function rolesOf(item) {
  return item.roles ?? new Map([[item.role, 1]]);
}

// Scopes, feeds and a loop's parameters are what people look for, so they go into runs only if they are too many themselves.
function withRuns(children) {
  const isCrowded = children.length > MOST_CHILDREN;
  const layers = children.filter((child) => child.kind === "scope" && child.weights);
  if (!isCrowded && layers.length < 2) return children;
  const shortest = isCrowded ? SHORTEST_RUN : MOST_BETWEEN_LAYERS + 1;
  const isLandmark = (child) => Boolean(child.children) || child.op === "placeholder" || Boolean(child.parameter);
  if (children.filter(isLandmark).length > MOST_CHILDREN) return inRuns(children);
  const stretches = [];
  for (const child of children) {
    if (isLandmark(child) || !stretches.length || isLandmark(stretches.at(-1)[0])) stretches.push([]);
    stretches.at(-1).push(child);
  }
  return stretches.flatMap((stretch) => (stretch.length < shortest ? stretch : inRuns(stretch, children.length)));
}

// Runs of about 40 items, or longer ones if that would make more than 25 of all a group's `total` items.
function inRuns(items, total = items.length) {
  const length = Math.ceil(items.length / Math.ceil(items.length / Math.max(40, total / 25)));
  const runs = [];
  for (let start = 0; start < items.length; start += length) {
    const members = items.slice(start, start + length);
    const label = `${members[0].label} … ${members.at(-1).label}`;
    runs.push(newGroup(label, "run", members.length > MOST_CHILDREN ? inRuns(members) : members));
  }
  return runs;
}

// The item and the groups around it, from the inside out.
function lineage(item) {
  const items = [];
  for (; item; item = item.parent) items.push(item);
  return items;
}

// What stands for the item on the screen: itself, or the outermost folded group around it.
function shownFor(item) {
  let shown = item;
  for (let group = item.parent; group; group = group.parent) if (!group.isOpen) shown = group;
  return shown;
}

function groupsIn(group) {
  return group.children.filter((child) => child.children).flatMap((child) => [child, ...groupsIn(child)]);
}

// The items on the screen, each group before its children.
function shownIn(group) {
  return group.children.flatMap((child) => (child.isOpen ? [child, ...shownIn(child)] : [child]));
}

// Where the node's arrows come from. What a body reads goes into the body, and not to its owner.
function tailsOf(node) {
  const results = linked(node, "results");
  const isInBody = (reader) => reader !== node && lineage(reader).includes(node.parent);
  const entersBody = (source) => results.length && linked(source, "readers", "entersAs").some(isInBody);
  return [...linked(node, "sources").filter((source) => !entersBody(source)), ...results, ...linked(node, "starts", "rowOf")];
}

linkNodes();
const root = Object.assign(buildItem({ label: "", kind: "scope", members: data.outline }), { isOpen: true });
