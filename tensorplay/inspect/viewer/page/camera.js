// Which part of the scene is on the canvas.

const canvas = document.getElementById("canvas");
const scene = document.getElementById("scene");
// The page itself never chooses a smaller scale than the first. Below the others, text is left out.
const READABLE_SCALE = 0.85, SCALE_WITHOUT_DETAILS = 0.65, SCALE_WITHOUT_TITLES = 0.5;

// The point of the scene at the canvas's centre, which therefore stays there when the canvas is resized.
const camera = { x: 0, y: 0, scale: 1 };

function moveCamera(x = camera.x, y = camera.y, scale = camera.scale) {
  Object.assign(camera, { x, y, scale });
  const { width, height } = canvas.getBoundingClientRect();
  scene.setAttribute("transform", `translate(${width / 2} ${height / 2}) scale(${scale}) translate(${-x} ${-y})`);
  scene.dataset.text = scale < SCALE_WITHOUT_TITLES ? "none" : scale < SCALE_WITHOUT_DETAILS ? "titles" : "all";
}

// By a distance on the screen.
function pan(right, down) {
  moveCamera(camera.x + right / camera.scale, camera.y + down / camera.scale);
}

// About a point on the screen, which is given from the canvas's centre.
function zoom(factor, right = 0, down = 0) {
  const scale = Math.max(0.005, Math.min(4, camera.scale * factor));
  const change = 1 / camera.scale - 1 / scale;
  moveCamera(camera.x + right * change, camera.y + down * change, scale);
}

function scaleToFit(item) {
  const { width, height } = canvas.getBoundingClientRect();
  return Math.min(1.2, width / item.width, height / item.height);
}

// Centres an item. If it is too tall at this scale, its top is shown.
function lookAt(item, scale) {
  const height = canvas.getBoundingClientRect().height / scale;
  moveCamera(middleOf(item).x, item.top + Math.min(item.height, height) / 2, scale);
}

function fitAll() {
  lookAt(root, Math.max(0.005, scaleToFit(root)));
}

// The whole graph if it can be read so, and otherwise its start.
function fitReadably() {
  lookAt(root, Math.max(READABLE_SCALE, scaleToFit(root)));
  const [first] = shownIn(root).filter((item) => !item.isOpen).sort((a, b) => a.top - b.top || a.left - b.left);
  if (first && !isInView(first)) moveCamera(middleOf(first).x);
}

// Whether the middle of the item's top edge is on the canvas.
function isInView(item) {
  const { width, height } = canvas.getBoundingClientRect();
  const [right, down] = [middleOf(item).x - camera.x, item.top + TITLE_HEIGHT / 2 - camera.y];
  return Math.abs(right) * camera.scale < width / 2 && Math.abs(down) * camera.scale < height / 2;
}

function bringIntoView(item) {
  if (!isInView(item)) moveCamera(middleOf(item).x, item.top + TITLE_HEIGHT / 2);
}
