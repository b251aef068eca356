// The world is the first camera's, with x right, y down and z forward. What it sees is 1 deep.
const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d");
const meshSwitch = document.getElementById("mesh");
const bytes = name => Uint8Array.from(atob(canvas.dataset[name] ?? ""), c => c.charCodeAt(0)).buffer;
const points = new Float32Array(bytes("points")), colours = new Uint32Array(bytes("colours"));
const vertices = new Float32Array(bytes("vertices")), tints = new Uint8Array(bytes("tints"));
const faces = new Uint16Array(bytes("faces"));
// Each camera is its centre and its four corners.
const cameras = new Float32Array(bytes("cameras")), reach = new Float32Array(bytes("reach"));
const NEAREST = 0.02;

// The eye is `distance` away from `pivot`, and looks at it.
const firstView = () => ({ yaw: 0, pitch: 0, distance: 1, pivot: [0, 0, 1] });
let view = firstView(), isDue = false;

// A view from above and behind, which holds the path and most of the points.
function overview() {
  const bounds = [0, 1, 2].map(axis => {
    const along = from => from.filter((_, i) => i % 3 === axis).sort();
    const scene = along(points), path = along(cameras), outliers = Math.floor(0.03 * scene.length);
    return [
      Math.min(scene[outliers] ?? Infinity, path[0]),
      Math.max(scene.at(-1 - outliers) ?? -Infinity, path.at(-1)),
    ];
  });
  const radius = Math.hypot(...bounds.map(([low, high]) => high - low)) / 2;
  const distance = radius * (0.5 + 2 * focalLength() / Math.min(innerWidth, innerHeight));
  return { yaw: 0.25, pitch: 0.6, distance, pivot: bounds.map(([low, high]) => (low + high) / 2) };
}

// In pixels, such that the first camera's picture just fits the window.
const focalLength = () => Math.min(innerWidth / reach[0], innerHeight / reach[1]) / 2;

// The eye's directions right, down and forward.
function axes() {
  const [cy, sy, cp, sp] = [view.yaw, view.pitch].flatMap(a => [Math.cos(a), Math.sin(a)]);
  return [[cy, 0, sy], [sp * sy, cp, -sp * cy], [-cp * sy, sp, cp * cy]];
}

// Turns x, y and z of each point into its column, its row and its depth.
function project(from) {
  const [right, down, forward] = axes(), [px, py, pz] = view.pivot, focal = focalLength();
  const seen = new Float32Array(from.length), middleX = canvas.width / 2, middleY = canvas.height / 2;
  for (let i = 0; i < from.length; i += 3) {
    const x = from[i] - px, y = from[i + 1] - py, z = from[i + 2] - pz;
    const depth = forward[0] * x + forward[1] * y + forward[2] * z + view.distance;
    seen[i] = middleX + focal * (right[0] * x + right[1] * y + right[2] * z) / depth;
    seen[i + 1] = middleY + focal * (down[0] * x + down[1] * y + down[2] * z) / depth;
    seen[i + 2] = depth;
  }
  return seen;
}

// These two draw into `image` with the depth buffer `nearest`, and return a caption.
function drawPoints(image, nearest) {
  const { width, height } = image, pixels = new Uint32Array(image.data.buffer);
  const seen = project(points), size = 0.006 * focalLength();
  let drawn = 0;
  for (let i = 0; i < colours.length; i++) {
    const x = seen[3 * i], y = seen[3 * i + 1], depth = seen[3 * i + 2];
    if (depth < NEAREST || x < 0 || y < 0 || x >= width || y >= height) continue;
    drawn++;
    const side = Math.min(Math.ceil(size / Math.min(depth, view.distance)), 8);
    const left = Math.max(Math.round(x - side / 2), 0), right = Math.min(left + side, width);
    const top = Math.max(Math.round(y - side / 2), 0), bottom = Math.min(top + side, height);
    for (let row = top; row < bottom; row++) {
      for (let at = row * width + left; at < row * width + right; at++) {
        if (depth < nearest[at]) { nearest[at] = depth; pixels[at] = colours[i]; }
      }
    }
  }
  return `${drawn} of ${colours.length} points in view.`;
}

function drawMesh(image, nearest) {
  const { width, height, data } = image, seen = project(vertices);
  let drawn = 0;
  for (let i = 0; i < faces.length; i += 3) {
    const a = faces[i], b = faces[i + 1], c = faces[i + 2];
    const ax = seen[3 * a], ay = seen[3 * a + 1], az = seen[3 * a + 2];
    const bx = seen[3 * b], by = seen[3 * b + 1], bz = seen[3 * b + 2];
    const cx = seen[3 * c], cy = seen[3 * c + 1], cz = seen[3 * c + 2];
    const left = Math.max(Math.ceil(Math.min(ax, bx, cx)), 0), right = Math.min(Math.max(ax, bx, cx), width - 1);
    const top = Math.max(Math.ceil(Math.min(ay, by, cy)), 0), bottom = Math.min(Math.max(ay, by, cy), height - 1);
    if (Math.min(az, bz, cz) < NEAREST || left > right + 1 || top > bottom + 1) continue;
    drawn++;
    const area = (bx - ax) * (cy - ay) - (cx - ax) * (by - ay);
    for (let y = top; y <= bottom; y++) {
      for (let x = left; x <= right; x++) {
        // The shares of the three corners in this pixel. All are positive inside the triangle.
        const v = ((x - ax) * (cy - ay) - (cx - ax) * (y - ay)) / area;
        const w = ((bx - ax) * (y - ay) - (x - ax) * (by - ay)) / area;
        const u = 1 - v - w, depth = u * az + v * bz + w * cz, at = y * width + x;
        if (!(u >= 0 && v >= 0 && w >= 0 && depth < nearest[at])) continue;
        nearest[at] = depth;
        for (let k = 0; k < 4; k++)
          data[4 * at + k] = u * tints[4 * a + k] + v * tints[4 * b + k] + w * tints[4 * c + k];
      }
    }
  }
  return `${drawn} of ${faces.length / 3} triangles in view.`;
}

function drawCameras() {
  const seen = project(cameras), count = cameras.length / 15;
  function line(corners) {
    let isJoined = false;
    pen.beginPath();
    for (const i of corners) {
      const isAhead = seen[3 * i + 2] > NEAREST;
      if (isAhead) pen[isJoined ? "lineTo" : "moveTo"](seen[3 * i], seen[3 * i + 1]);
      isJoined = isAhead;
    }
    pen.stroke();
  }
  const colourOf = key => getComputedStyle(document.querySelector(key)).getPropertyValue("--c");
  pen.strokeStyle = colourOf(".cameras");
  for (let i = 0; i < count; i += Math.ceil(count / 12)) {
    // A pyramid at the eye would only draw lines across the scene.
    if (seen[15 * i + 2] > 0.2) line([0, 1, 2, 0, 3, 2, 3, 4, 0, 4, 1].map(corner => 5 * i + corner));
  }
  pen.strokeStyle = colourOf(".path");
  pen.lineWidth = 2;
  line(Array.from({ length: count }, (_, i) => 5 * i));
}

function draw() {
  isDue = false;
  canvas.width = Math.max(innerWidth, 1);
  canvas.height = Math.max(innerHeight, 1);
  const image = pen.createImageData(canvas.width, canvas.height);
  const nearest = new Float32Array(canvas.width * canvas.height).fill(Infinity);
  const drawScene = meshSwitch?.checked ? drawMesh : drawPoints;
  document.getElementById("count").textContent = drawScene(image, nearest);
  pen.putImageData(image, 0, 0);
  drawCameras();
}

function redraw() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

function show(next) { view = next; redraw(); }

// Both take pixels of the window, and the scene follows them.
function turn(x, y) { view.yaw -= x / 200; view.pitch += y / 200; }
function move(x, y) {
  const [right, down] = axes(), scale = view.distance / focalLength();
  view.pivot = view.pivot.map((at, axis) => at - scale * (x * right[axis] + y * down[axis]));
}
function zoom(factor) { view.distance = Math.min(Math.max(view.distance / factor, 0.03), 1e4); }

// Where each finger, or the mouse while a button is held, was last.
const pointers = new Map();
canvas.onpointerdown = event => {
  canvas.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, [event.clientX, event.clientY]);
};
canvas.onpointerup = canvas.onpointercancel = event => pointers.delete(event.pointerId);
canvas.onpointermove = event => {
  const before = pointers.get(event.pointerId), now = [event.clientX, event.clientY];
  if (!before) return;
  const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
  const x = now[0] - before[0], y = now[1] - before[1];
  pointers.set(event.pointerId, now);
  if (other) {
    const gap = at => Math.max(Math.hypot(at[0] - other[0], at[1] - other[1]), 1);
    move(x / 2, y / 2);
    zoom(gap(now) / gap(before));
  } else if (event.shiftKey || event.buttons > 1) move(x, y);
  else turn(x, y);
  redraw();
};
canvas.onwheel = event => {
  event.preventDefault();
  zoom(0.999 ** event.deltaY);
  redraw();
};
onkeydown = event => {
  const arrow = { ArrowLeft: [-20, 0], ArrowRight: [20, 0], ArrowUp: [0, -20], ArrowDown: [0, 20] }[event.key];
  const factor = { "+": 1 / 0.9, "=": 1 / 0.9, "-": 0.9 }[event.key];
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("#panel")) return;
  if (factor) zoom(factor);
  else if (arrow) (event.shiftKey ? move : turn)(...arrow);
  else if (event.key === "Home") view = firstView();
  else return;
  event.preventDefault();
  redraw();
};
canvas.ondblclick = document.getElementById("first").onclick = () => show(firstView());
document.getElementById("overview").onclick = () => show(overview());
canvas.oncontextmenu = event => event.preventDefault();
meshSwitch?.addEventListener("change", redraw);
onresize = redraw;
document.getElementById("panel").open = innerWidth >= 900 && innerHeight >= 500;
draw();
canvas.focus();
