// What a profile and a plan say of each item. A group has the sum of its nodes' costs.

const MEASURES = {
  ...(data.costs.kernels && { time: { text: secondsText, heading: "The slowest nodes" } }),
  ...(data.costs.alive && { memory: { text: bytesText, heading: "The largest at the peak" } }),
};
// The key of the measure that items are shaded by, or null if they have the colours of their roles.
let measure = Object.keys(MEASURES)[0] ?? null;

function charge(node, key, amount) {
  for (const item of lineage(node)) item[key] = (item[key] ?? 0) + amount;
}

// Fused nodes have no times of their own, so a kernel's goes to its first node, the costliest kind.
for (const kernel of data.costs.kernels ?? []) {
  kernel.nodes = kernel.nodes.map((number) => nodes[number]);
  charge(kernel.nodes[0] ?? root, "time", kernel.seconds);
  for (const node of kernel.nodes) (node.kernels ??= []).push(kernel);
}
for (const [number, bytes] of data.costs.alive ?? []) charge(nodes[number], "memory", bytes);
for (const number of data.costs.host) charge(nodes[number], "onHost", 1);
for (const [number, reason] of data.costs.slow) (nodes[number].slow ??= []).push(reason);

function costText(item, key) {
  const share = (100 * item[key]) / root[key];
  return `${MEASURES[key].text(item[key])} · ${share < 1 ? "<1" : Math.round(share)}%`;
}

// From white to a red on which black text can still be read. The root spreads out the small costs.
function shade(share) {
  const strength = Math.sqrt(share);
  return share ? `hsl(${48 - 40 * strength} 100% ${94 - 27 * strength}%)` : "#ffffff";
}

// A function that gives each of these items its colour.
function palette(items) {
  if (!measure) return (item) => data.colours[item.parameter ? "input" : item.role];
  const most = items.reduce((cost, item) => (item.isOpen ? cost : Math.max(cost, item[measure] ?? 0)), 0);
  return (item) => (item.isOpen ? "#e5e7eb" : shade((item[measure] ?? 0) / (most || 1)));
}

function badgesOf(item) {
  return [item.onHost && "host", item.memory && "peak"].filter(Boolean);
}
