"use strict";
// The nodes as a tree of groups: name scopes, bodies, and runs of neighbours where those are many.

const data = JSON.parse(document.getElementById("data").textContent);
const nodes = data.nodes;
// No group has more children, so unfolding one is quick whatever the size of the graph.
const MOST_CHILDREN = 100;
const DEEPEST_SCOPE = 32;

function newGroup(label) {
  return { label, children: [], byLabel: new Map(), isOpen: false, parent: null };
}

function scopesOf(node) {
  const scopes = [];
  for (let i = 0; i < node.path.length; i += 2) {
    const owner = node.path[i].split("/");
    scopes.push(...owner.slice(0, -1), `${owner.at(-1)} ${node.path[i + 1]}`);
  }
  return [...scopes, ...node.name.split("/").slice(0, -1)].slice(0, DEEPEST_SCOPE);
}

function buildTree() {
  const root = newGroup("");
  nodes.forEach((node, number) => Object.assign(node, { number, readers: [], gradients: [] }));
  for (const node of nodes) {
    node.label = node.name.split("/").at(-1) || node.name;
    node.sources = [...new Set([...node.inputs, ...node.results])].map((number) => nodes[number]);
    node.sources.forEach((source) => source.readers.push(node));
    if (node.forward !== null) nodes[node.forward].gradients.push(node);
    let group = root;
    for (const label of scopesOf(node)) {
      if (!group.byLabel.has(label)) {
        group.byLabel.set(label, newGroup(label));
        group.children.push(group.byLabel.get(label));
      }
      group = group.byLabel.get(label);
    }
    group.children.push(node);
  }
  finish(root);
  root.isOpen = true;
  return root;
}

function inRuns(children) {
  const length = Math.ceil(children.length / Math.min(MOST_CHILDREN / 4, children.length / 40));
  const runs = [];
  for (let start = 0; start < children.length; start += length) {
    const members = children.slice(start, start + length);
    const label = `${shortened(members[0].label, 16)} … ${shortened(members.at(-1).label, 16)}`;
    runs.push(Object.assign(newGroup(label), { children: members }));
  }
  return runs;
}

// Gives each group its parent, its number of nodes, and the role that most of them have.
function finish(group) {
  if (group.children.length > MOST_CHILDREN) {
    // Scopes, feeds and variables are what people look for, so those fold last.
    const isLoose = (child) => !child.children && child.role !== "input";
    const named = group.children.filter((child) => !isLoose(child));
    const hasRoom = named.length <= MOST_CHILDREN / 2;
    group.children = hasRoom ? [...named, ...inRuns(group.children.filter(isLoose))] : inRuns(group.children);
  }
  group.roles = new Map();
  for (const child of group.children) {
    child.parent = group;
    if (child.children && !child.roles) finish(child);
    for (const [role, count] of child.roles ?? [[child.role, 1]]) {
      group.roles.set(role, (group.roles.get(role) ?? 0) + count);
    }
  }
  const weight = ([role, count]) => (role === "constant" ? 0 : count);
  group.size = [...group.roles.values()].reduce((a, b) => a + b, 0);
  group.role = [...group.roles].sort((a, b) => weight(b) - weight(a))[0]?.[0];
}

function shortened(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

// What stands for the node on the screen: itself, or the outermost folded group around it.
function shownFor(node) {
  let shown = node;
  for (let group = node.parent; group; group = group.parent) if (!group.isOpen) shown = group;
  return shown;
}

function groupsIn(group) {
  return group.children.filter((child) => child.children).flatMap((child) => [child, ...groupsIn(child)]);
}

// Opens the outermost folded groups, the smallest first, while the items shown stay within a budget.
function unfoldLevel(root, budget) {
  const groups = groupsIn(root).filter((group) => shownFor(group) === group);
  let shown = new Set(nodes.map(shownFor)).size;
  let changed = false;
  for (const group of groups.filter((each) => !each.isOpen).sort((a, b) => a.size - b.size)) {
    if (shown + group.children.length - 1 > budget) continue;
    shown += group.children.length - 1;
    group.isOpen = changed = true;
  }
  return changed;
}
