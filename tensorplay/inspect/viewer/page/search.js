// Finding nodes by their names, their ops, and the places and lines that built them.

// One path is written with dots in Python, with slashes in names, and with colons or underscores in ONNX.
function normalised(text) {
  return text.normalize("NFKC").toLowerCase().replace(/[./:_]/g, "/");
}

const sourceTexts = data.sources.map(([file, line, text]) => normalised(`${line ? baseName(file) : modelPart(file)}:${line} ${text}`));

function baseName(file) {
  return file.split(/[\\/]/).at(-1);
}

// A place in a model is "folder/model.onnx, Add node '/a/b'". The folder would match every node.
function modelPart(place) {
  const end = place.search(/, [^,]* ['"]/);
  return end < 0 ? place : baseName(place.slice(0, end)) + place.slice(end);
}

// How well a node matches all the words, from 0 for the best; or -1 if it does not.
function rankOf(node, words) {
  node.searched ??= [fullName(node), node.name, node.op].map(normalised);
  const [full, name, op] = node.searched;
  const [query, source] = [words.join(" "), sourceTexts[node.source]];
  const hasAll = (text) => words.every((word) => text.includes(word));
  const isExact = query === full || query === name || source.includes(`'${query}'`) || source.includes(`'/${query}'`);
  // Many nodes may come from one ONNX node, and the one that has its name is its result.
  return [isExact && hasAll(full), isExact, query === op, hasAll(`${full} ${name} ${op}`), hasAll(`${full} ${op} ${source}`)].indexOf(true);
}

// Quotes and a leading slash may come with a pasted name, and `self.conv2` means the scope `conv2`.
function wordsOf(query) {
  const bare = (word) => word.replace(/^["']|["']$/g, "").replace(/^(self\.|\/)(?=.)/, "");
  return query.split(/\s+/).map(bare).map(normalised).filter(Boolean);
}

// The best matches first. After exact ones, the model's own nodes come before gradients, numbers and sizes.
function findNodes(query) {
  const words = wordsOf(query);
  const isMinor = ({ node, rank }) => rank > 1 && (node.column > 0 || Boolean(node.brief));
  const matches = nodes.map((node) => ({ node, rank: words.length ? rankOf(node, words) : -1 })).filter(({ rank }) => rank >= 0);
  return matches.sort((a, b) => isMinor(a) - isMinor(b) || a.rank - b.rank).map(({ node }) => node);
}
