// The side panel: help, the results of a search, or one node. `go` is called with the node of a link.

const panel = document.getElementById("panel");
const MOST_LINKS = 50, FEW_LINKS = 6, LONG_RULE = 320;

// The lists of links of a node, in the panel's order. The first part comes before the gradient rule.
const FIRST_LINKS = [
  ["Its gradient", "gradients"],
  ["The gradient of", "gradientOf"],
  ["Part of the gradient of", "forward"],
  ["Computes again", "originals"],
  ["Starts as", "starts"],
  ["On later trips it is", "nexts"],
  ["A row of", "rowOf"],
  ["Enters a body as", "entersAs"],
  ["On the next trip it is", "becomes"],
  ["A result of", "resultOf"],
  ["Read after the body by", "outsideReaders"],
];
const LATER_LINKS = [
  ["Its gradient nodes", "gradientNodes"],
  ["Its body's parameters", "parameters"],
  ["Its body's results", "results"],
  ["A parameter of", "owners"],
  ["Inputs", "sources"],
  ["From inside a body", "insideSources"],
  ["Read by", "readers"],
  ["Computed again as", "copies"],
];

const HELP = [
  ["Click", "a node to see its formula, line and gradient, or a scope to unfold it"],
  ["Drag, arrows", "pan"],
  ["Scroll, + −", "zoom"],
  ["0", "fit the whole graph"],
  ["[ ]", "fold or unfold, at the selection or everywhere"],
  ["Tab, Enter", "go through the boxes, and click one"],
  ["/", "search"],
  ["Esc", "clear the selection"],
  ["Back", "the earlier selection"],
];

// A long name wraps after a slash or a colon, if it has one.
function write(tag, text, className = "", parent = panel) {
  const element = Object.assign(document.createElement(tag), { className });
  const [first, ...others] = text.split(/(?<=[/:])(?=\S)/);
  element.append(first, ...others.flatMap((part) => [document.createElement("wbr"), part]));
  return parent.appendChild(element);
}

function startPanel(heading) {
  panel.replaceChildren();
  panel.scrollTop = 0;
  write("h2", heading);
}

function writeLinks(heading, targets, go, { shown = FEW_LINKS, noteOf = () => "" } = {}) {
  if (!targets.length) return;
  if (heading) write("h3", heading);
  const list = write("div", "");
  const showFrom = (start, count) => {
    for (const node of targets.slice(start, start + count)) {
      const link = write("button", fullName(node), "", list);
      link.onclick = () => go(node);
      if (noteOf(node)) write("small", noteOf(node), "", link);
    }
    if (start + count >= targets.length) return;
    const more = write("button", `${(targets.length - start - count).toLocaleString("en")} more…`, "more", list);
    more.onclick = () => (more.remove(), showFrom(start + count, MOST_LINKS));
  };
  showFrom(0, shown);
}

function showHelp(go) {
  startPanel(measure ? "This run" : "Finding your way");
  if (root.time) write("p", `${counted(data.costs.kernels.length, "kernel")} in ${secondsText(root.time)}`);
  if (data.costs.peak) write("p", `${bytesText(data.costs.peak)} at the peak`);
  if (measure) {
    const costly = nodes.filter((node) => node[measure]).sort((a, b) => b[measure] - a[measure]);
    writeLinks(MEASURES[measure].heading, costly, go, { noteOf: (node) => costText(node, measure) });
  }
  writeLinks("Host nodes", nodes.filter((node) => node.onHost), go);
  writeLinks("Likely to be slow", nodes.filter((node) => node.slow), go);
  const list = write("dl", "");
  for (const [keys, effect] of HELP) write("dt", keys, "", list), write("dd", effect, "", list);
}

function showFound(found, go) {
  startPanel(found.length ? `${found.length.toLocaleString("en")} found` : "None found");
  if (found.length) write("p", "Enter goes to the next, and Shift+Enter to the one before.", "note");
  writeLinks("", found, go, { shown: MOST_LINKS, noteOf: (node) => node.op });
}

function writeSource(node) {
  const [file, line, text] = data.sources[node.source];
  write("h3", "Built at");
  write("p", line ? `${file.split(/[\\/]/).slice(-2).join("/")}:${line}` : modelPart(file)).title = file;
  if (text) write("p", text, "code");
}

// A long line shows its start and a mark, and unfolds to the whole.
function writeRule(node) {
  write("h3", "Gradient rule");
  for (const text of data.rules[node.rule]) {
    const isFormula = /^(for |\S+ = )/.test(text);
    if (text.length <= LONG_RULE) write("p", text, isFormula ? "code" : "");
    else {
      const fold = write("details", "", "code");
      write("summary", `${text.slice(0, LONG_RULE / 2).replace(/\s\S*$/, "")} … `, "", fold);
      write("p", text, "", fold);
    }
  }
}

function writeCosts(node, go) {
  if (!(node.kernels || node.memory || node.onHost || node.slow)) return;
  write("h3", "In this run");
  if (node.onHost) write("p", "NumPy computes it on the host.");
  for (const reason of node.slow ?? []) write("p", `It ${reason}.`);
  if (node.memory) write("p", `Alive at the peak: ${costText(node, "memory")}`);
  for (const { name, seconds, calls } of (node.kernels ?? []).slice(0, FEW_LINKS)) {
    write("p", `In ${name}: ${costText({ time: seconds }, "time")} · ${counted(calls, "call")}`);
  }
  const fused = new Set((node.kernels ?? []).flatMap((kernel) => kernel.nodes));
  writeLinks("Fused with", [...fused].filter((other) => other !== node), go);
}

// A node that only passes its gradient on has no gradient nodes. In a body, it links to the body's gradient.
function gradientOfBody(node) {
  const owner = lineage(node.parent).find((group) => group.kind === "control" && group.children.at(-1) !== node)?.children.at(-1);
  if (!owner || node.links.gradientNodes || node.column > 0) return [];
  return linked(owner, "gradientNodes").filter((other) => other.links.results);
}

function showNode(node, go) {
  // Inputs keep their order. Elsewhere, numbers and sizes are of least interest.
  const listed = (name) => linked(node, name).sort((a, b) => (name === "sources" ? 0 : Boolean(a.brief) - Boolean(b.brief)));
  const writeAll = (lists) => lists.forEach(([heading, name]) => writeLinks(heading, listed(name), go));
  startPanel(fullName(node));
  const notes = [node.parameter ? node.name : node.op, node.role, node.device && `on ${node.device}`, node.noGrad && "no_grad"];
  write("p", [...new Set(notes.filter(Boolean))].join(" · "), "note");
  write("h3", "Shape");
  write("p", node.shape, "code");
  if (!node.parameter) write("h3", "Formula"), write("p", node.formula, "code");
  writeSource(node);
  writeCosts(node, go);
  writeAll(FIRST_LINKS);
  if (node.inputs.length) writeRule(node);
  writeLinks("The gradient of its body", gradientOfBody(node), go);
  writeAll(LATER_LINKS);
}
