// What each item's box says, and how large it must be for that.

const WIDEST_TEXT = 320, TEXT_MARGIN = 12, TITLE_HEIGHT = 26;

function detailOf(item) {
  if (measure && item[measure]) return costText(item, measure);
  if (item.children) return [counted(item.size, "node"), item.weights && counted(item.weights, "parameter")].filter(Boolean).join(" · ");
  if (item.parameter) {
    const [source] = linked(item, "starts", "rowOf");
    return `${item.links.rowOf ? "of" : "from"} ${source.brief ?? source.label} · ${item.dimensions}`;
  }
  const isNamedForOp = item.label.replace(/_\d+$/, "").toLowerCase() === item.op;
  return isNamedForOp || item.role === "input" ? item.dimensions : `${item.op} · ${item.dimensions}`;
}

// Inside the scope `head`, the weight `head.bias` is just `bias`.
function titleOf(item) {
  const prefix = lineage(item.parent).reverse().slice(1).map((group) => `${group.label}.`).join("");
  return (item.op === "variable" && item.label.startsWith(prefix) && item.label.slice(prefix.length)) || item.label;
}

// Sets the item's `title`, `detail`, `width` and `height`. An open group then grows around its children.
function sizeBox(item) {
  if (item.brief) {
    item.title = shortened(item.brief, DETAIL_FONT, WIDEST_TEXT);
    return Object.assign(item, { detail: "", width: widthOf(item.title, DETAIL_FONT) + TEXT_MARGIN, height: 18 });
  }
  const font = item.children ? HEADING_FONT : TITLE_FONT;
  const sign = item.children ? `${item.isOpen ? "−" : "+"} ` : "";
  item.title = sign + shortened(titleOf(item), font, WIDEST_TEXT);
  item.detail = item.isOpen ? "" : shortened(detailOf(item), DETAIL_FONT, WIDEST_TEXT);
  const width = Math.max(widthOf(item.title, font), widthOf(item.detail, DETAIL_FONT), 44) + 2 * TEXT_MARGIN;
  return Object.assign(item, { width: Math.ceil(width), height: item.isOpen ? TITLE_HEIGHT : 40 });
}
