// Measuring text, shortening it, and writing numbers.

// These are the fonts that style.css gives the same texts.
const TITLE_FONT = "13px system-ui, sans-serif";
const HEADING_FONT = `bold ${TITLE_FONT}`;
const DETAIL_FONT = "11px system-ui, sans-serif";

const ruler = document.createElement("canvas").getContext("2d");
const segmenter = new Intl.Segmenter();

function widthOf(text, font) {
  ruler.font = font;
  return ruler.measureText(text).width;
}

// Leaves out the middle, and keeps more of the end, which is where similar names differ.
function shortened(text, font, width) {
  if (widthOf(text, font) <= width) return text;
  // An emoji or an accented letter may be several code points, and stays whole.
  const letters = (part) => Array.from(segmenter.segment(part), (each) => each.segment);
  const [start, end] = [letters(text.slice(0, 200)), letters(text.slice(-400))];
  for (let count = Math.min(60, end.length - 1); count > 1; count--) {
    const first = Math.floor(count / 3);
    const short = [...start.slice(0, first), "…", ...end.slice(first - count)].join("");
    if (widthOf(short, font) <= width) return short;
  }
  return "…";
}

function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function inUnits(number, step, units) {
  let power = 0;
  while (number >= step ** (power + 1) && power < units.length - 1) power++;
  return `${Number((number / step ** power).toPrecision(3))} ${units[power]}`;
}

const bytesText = (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const secondsText = (seconds) => inUnits(seconds * 1e6, 1000, ["µs", "ms", "s"]);
