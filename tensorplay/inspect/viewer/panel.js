// The side panel: help, the results of a search, or one node.

const panel = document.getElementById("panel");
const MOST_LINKS = 50;

function write(tag, text, className = "") {
  return panel.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function fullName(node) {
  return [...node.path, node.name].join(":");
}

function writeLinks(heading, targets, go) {
  if (!targets.length) return;
  write("h3", heading);
  for (const node of targets.slice(0, MOST_LINKS)) write("button", fullName(node)).onclick = () => go(node);
  if (targets.length > MOST_LINKS) write("p", `and ${(targets.length - MOST_LINKS).toLocaleString("en")} more`);
}

function showHelp() {
  panel.replaceChildren();
  write("p", "Click a node for its shape, formula and source line, and to see its gradient nodes.");
  write("p", "Click a scope to fold or unfold it. Drag to pan, and scroll to zoom.");
}

function showFound(found, go) {
  panel.replaceChildren();
  write("h2", `${found.length.toLocaleString("en")} found`);
  writeLinks("Enter goes to the first", found, go);
}

function showNode(node, go) {
  const [place, line] = data.sources[node.source];
  panel.replaceChildren();
  write("h2", fullName(node));
  const notes = [node.op, node.role, node.device && `on ${node.device}`, node.noGrad && "no_grad"];
  write("p", [...new Set(notes.filter(Boolean))].join(" · "));
  write("h3", "Shape");
  write("p", node.shape, "code");
  write("h3", "Formula");
  write("p", node.formula, "code");
  write("h3", "Built at");
  write("p", place.split(/[\\/]/).slice(-2).join("/")).title = place;
  if (line) write("p", line, "code");
  write("h3", "Gradient rule of the op");
  for (const text of data.rules[node.rule]) write("p", text, "code");
  const purpose = node.role === "aggregation" ? "Sums the gradient terms of" : "Part of the gradient of";
  writeLinks(purpose, node.forward === null ? [] : [nodes[node.forward]], go);
  writeLinks("Its gradient nodes", node.gradients, go);
  writeLinks("Inputs", node.sources, go);
  writeLinks("Read by", node.readers, go);
}
