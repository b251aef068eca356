"""A page that turns a cloud and a camera path. It needs no network, and no WebGL."""

import base64
from html import escape

import numpy as np

from graphkit.data import spread
from graphkit.formats.html import html_page

_MAX_POINTS, _MAX_CAMERAS = 200_000, 2000

_STYLE = """
body { margin: 0; overflow: hidden; background: #16181d; color: #ddd; font: 14px system-ui }
canvas { width: 100vw; height: 100vh; display: block; touch-action: none; cursor: grab }
header { position: fixed; padding: .6rem 1rem; pointer-events: none; text-shadow: 0 0 4px #000 }
h1 { font-size: 1.1rem; margin: 0; overflow-wrap: anywhere } p { margin: .2rem 0; max-width: 50rem }
"""
_SCRIPT = """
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
  pen.strokeStyle = "#4cc9f0";
  for (let i = 0; i < count; i += Math.ceil(count / 12))
    line([0, 1, 2, 0, 3, 2, 3, 4, 0, 4, 1].map(corner => 5 * i + corner));
  pen.strokeStyle = "#ffb703"; pen.lineWidth = 2;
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
canvas.ondblclick = () => { view = { ...start }; redraw(); };
canvas.oncontextmenu = event => event.preventDefault();
onresize = redraw;
draw();
"""


def viewer_page(
    title: str, notes: list[str], points: np.ndarray, colours: np.ndarray, cameras: np.ndarray
) -> bytes:
    """`cameras` [F, 4, 4] are camera to world. The view starts from behind the middle one."""
    shown = spread(len(points), _MAX_POINTS)
    to_view = np.linalg.inv(cameras[len(cameras) // 2])
    points = points[shown] @ to_view[:3, :3].T + to_view[:3, 3]
    cameras = to_view @ cameras[spread(len(cameras), _MAX_CAMERAS)]
    around = points if len(points) else cameras[:, :3, 3]
    centre = 0.7 * np.median(around, 0)
    radius = np.percentile(np.linalg.norm(around - centre, axis=1), 90) or 1.0
    pyramid = np.array([[0, 0, 0], [-2, -1.5, 4], [2, -1.5, 4], [2, 1.5, 4], [-2, 1.5, 4]])
    corners = 0.012 * radius * pyramid @ cameras[:, :3, :3].swapaxes(1, 2) + cameras[:, None, :3, 3]
    data = {
        "points": ((points - centre) / radius).astype("<f4"),
        "colours": np.pad(colours[shown], [(0, 0), (0, 1)], constant_values=255),
        "cameras": ((corners - centre) / radius).astype("<f4"),
    }
    attributes = [f'data-{k}="{base64.b64encode(v.tobytes()).decode()}"' for k, v in data.items()]
    body = [
        f"<header><h1>{escape(title)}</h1>",
        '<p><span id="count"></span> Drag to turn, shift-drag to move, scroll to zoom, '
        "double-click to start again.</p>",
        *(f"<p>{escape(note)}</p>" for note in notes),
        f"</header><canvas {' '.join(attributes)}></canvas>",
    ]
    return html_page(title, body, _STYLE, _SCRIPT)
