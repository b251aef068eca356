const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d");
const bytes = name => Uint8Array.from(atob(canvas.dataset[name]), c => c.charCodeAt(0)).buffer;
const points = new Float32Array(bytes("points")), colours = new Uint32Array(bytes("colours"));
const cameras = new Float32Array(bytes("cameras"));
const start = { yaw: 0.25, pitch: 0.3, distance: 2.4, x: 0, y: 0 };
let view = { ...start }, isDue = false;

function draw() {
  isDue = false;
  const width = canvas.width = innerWidth, height = canvas.height = innerHeight;
  const focal = 1.1 * Math.min(width, height), seen = [0, 0, 0];
  const [cy, sy, cp, sp] = [view.yaw, view.pitch].flatMap(a => [Math.cos(a), Math.sin(a)]);
  function project(from, i) {
    const ahead = cy * from[i + 2] - sy * from[i];
    seen[2] = cp * ahead + sp * from[i + 1] + view.distance;
    seen[0] = width / 2 + focal * (cy * from[i] + sy * from[i + 2] + view.x) / seen[2];
    seen[1] = height / 2 + focal * (cp * from[i + 1] - sp * ahead + view.y) / seen[2];
    return seen[2] > 0.02;
  }
  const image = pen.createImageData(width, height), pixels = new Uint32Array(image.data.buffer);
  const nearest = new Float32Array(pixels.length).fill(Infinity);
  let drawn = 0;
  for (let i = 0; i < colours.length; i++) {
    if (!project(points, 3 * i)) continue;
    const side = Math.min(Math.ceil(0.009 * focal / seen[2]), 6);
    if (seen[0] < 0 || seen[1] < 0 || seen[0] >= width - side || seen[1] >= height - side) continue;
    drawn++;
    for (let k = 0; k < side * side; k++) {
      const at = ((seen[1] | 0) + (k / side | 0)) * width + (seen[0] | 0) + k % side;
      if (seen[2] < nearest[at]) { nearest[at] = seen[2]; pixels[at] = colours[i]; }
    }
  }
  pen.putImageData(image, 0, 0);
  // Each camera is its centre and its four corners.
  function line(indices) {
    pen.beginPath();
    for (const i of indices) if (project(cameras, 3 * i)) pen.lineTo(seen[0], seen[1]);
    pen.stroke();
  }
  const count = cameras.length / 15, centres = Array.from({ length: count }, (_, i) => 5 * i);
  pen.strokeStyle = "#1a9bc8";
  for (let i = 0; i < count; i += Math.ceil(count / 12))
    line([0, 1, 2, 0, 3, 2, 3, 4, 0, 4, 1].map(corner => 5 * i + corner));
  pen.strokeStyle = "#e08a00"; pen.lineWidth = 2;
  line(centres);
  document.getElementById("count").textContent = `${drawn} of ${colours.length} points in view.`;
}
function redraw() { if (!isDue) requestAnimationFrame(draw); isDue = true; }
canvas.onpointermove = event => {
  if (!event.buttons) return;
  if (event.shiftKey || event.buttons > 1) {
    view.x += event.movementX * view.distance / innerHeight;
    view.y += event.movementY * view.distance / innerHeight;
  } else { view.yaw -= event.movementX / 200; view.pitch += event.movementY / 200; }
  redraw();
};
canvas.onwheel = event => {
  event.preventDefault();
  view.distance *= 1.001 ** event.deltaY;
  redraw();
};
canvas.onkeydown = event => {
  const arrow = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  const zoom = { "+": 0.9, "=": 0.9, "-": 1 / 0.9 }[event.key];
  if (event.ctrlKey || event.metaKey || !(arrow || zoom || event.key === "Home")) return;
  event.preventDefault();
  if (zoom) view.distance *= zoom;
  else if (!arrow) view = { ...start };
  else if (event.shiftKey) { view.x += 0.05 * arrow[0]; view.y += 0.05 * arrow[1]; }
  else { view.yaw -= 0.1 * arrow[0]; view.pitch += 0.1 * arrow[1]; }
  redraw();
};
canvas.ondblclick = () => { view = { ...start }; redraw(); };
canvas.oncontextmenu = event => event.preventDefault();
onresize = redraw;
draw();
canvas.focus();
