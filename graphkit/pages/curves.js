// Draws `data.curves`, which runs/curves.py describes.
// In pixels. A chart is drawn at the width that it has on the screen, so its text is never scaled.
const HEIGHT = 200, LEFT = 56, RIGHT_MARGIN = 10, TOP = 8, FLOOR = 178, WIDTH_WHILE_FOLDED = 360;
const MOST_MARKED_POINTS = 20, MARKERS_ON_A_LONG_CURVE = 6;
const smoothing = byId("smoothing"), logarithmic = byId("logarithmic");
const shown = data.curves.runs.map(() => true), redraws = [];
const figureText = value => value === null ? "not finite" : String(Number(value.toPrecision(4)));
const stepText = step => step.toLocaleString("en");

function tickText(value) {
  const size = Math.abs(value), short = Number(value.toPrecision(5));
  return size && (size < 1e-3 || size >= 1e5) ? short.toExponential() : String(short);
}

// Runs differ in their marker as well as in colour. The first has a circle, and the others these shapes.
const regular = (count, turn) => Array.from({ length: count },
  (_, i) => [Math.sin, Math.cos].map(part => part(2 * Math.PI * (i + turn) / count)));
const SHAPES = [null, regular(4, 0.5), regular(3, 0.5), regular(4, 0), regular(3, 0)];
const markerCorners = run => SHAPES[run % SHAPES.length];

function runStyle(run) {
  const corners = markerCorners(run)?.map(corner => corner.map(part => `${50 + 55 * part}%`).join(" "));
  return `${colour(run)}; --shape: ${corners ? `polygon(${corners})` : "circle(45%)"}`;
}

function addMarker(parent, run, x, y, radius) {
  const style = runStyle(run), corners = markerCorners(run);
  if (!corners) return add(parent, "circle", { class: "marker", style, cx: x, cy: y, r: radius });
  const points = corners.map(([dx, dy]) => `${x + 1.4 * radius * dx},${y + 1.4 * radius * dy}`).join(" ");
  return add(parent, "polygon", { class: "marker", style, points });
}

// Return the bias-corrected exponential moving average. Null values stay null.
function smoothed(values, weight) {
  let sum = 0, total = 0;
  return values.map(value => {
    if (value === null) return null;
    sum = weight * sum + value;
    total = weight * total + 1;
    return sum / total;
  });
}

function roundTicks(low, high, least = 0) {
  const rough = Math.max((high - low) / 4, least), unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find(factor => factor * unit >= 0.8 * rough);
  const first = Math.ceil(low / gap), count = Math.floor(high / gap) - first + 1;
  return Array.from({ length: count }, (_, i) => (first + i) * gap);
}

function verticalAxis(values) {
  // A curve that reaches below zero has no logarithm, and stays linear.
  const isLog = logarithmic.checked && values.some(v => v > 0) && values.every(v => v >= 0);
  const warp = isLog ? Math.log10 : value => value;
  const levels = values.map(warp).filter(Number.isFinite);
  let low = levels.reduce((a, b) => Math.min(a, b), levels[0] ?? 0);
  let high = levels.reduce((a, b) => Math.max(a, b), levels[0] ?? 1);
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  const margin = isFlat ? Math.abs(high) / 10 || 1 : (high - low) / 25;
  low -= margin; high += margin;
  const ticks = !isLog ? roundTicks(low, high)
    : high - low >= 2 ? roundTicks(low, high, 1).map(power => 10 ** power)
    : high - low < 0.6 ? roundTicks(10 ** low, 10 ** high)
    : [0, 1, 2].flatMap(k => [1, 2, 5].map(m => m * 10 ** (Math.floor(low) + k)))
        .filter(value => warp(value) >= low && warp(value) <= high);
  const y = value => FLOOR - (Math.max(warp(value), low) - low) / (high - low) * (FLOOR - TOP);
  return { isLog, ticks, y };
}

function addChart(parent, chart) {
  const figure = add(parent, "figure"), caption = add(figure, "figcaption");
  const svg = add(figure, "svg", { height: HEIGHT, tabindex: 0, role: "img", "aria-label": chart.name });
  const readout = add(figure, "output");
  let series, steps, width, right, x, axis, cursor, place = -1;

  function draw() {
    svg.replaceChildren();
    width = figure.clientWidth || WIDTH_WHILE_FOLDED;
    right = width - RIGHT_MARGIN;
    const weight = chart.noisy ? Number(smoothing.value) : 0;
    series = chart.series.filter(one => shown[one.run])
      .map(one => ({ ...one, smooth: weight ? smoothed(one.values, weight) : null }));
    steps = [...new Set(series.flatMap(one => one.steps))].sort((a, b) => a - b);
    const end = steps.at(-1) || 1;
    x = step => LEFT + step / end * (right - LEFT);
    const all = one => [...one.values, ...one.lows, ...one.highs, one.baseline];
    axis = verticalAxis(series.flatMap(all).filter(value => value !== null));
    caption.textContent = chart.name;
    if (chart.unit) add(caption, "small", {}, ` (${chart.unit})`);
    if (logarithmic.checked && !axis.isLog) add(caption, "small", {}, " linear, as not all values are positive");
    for (const tick of axis.ticks) {
      const y = axis.y(tick);
      add(svg, "line", { x1: LEFT, x2: right, y1: y, y2: y });
      add(svg, "text", { x: LEFT - 5, y: y + 4, "text-anchor": "end" }, tickText(tick));
    }
    for (const tick of roundTicks(0, end, Math.max(1, end * (stepText(end).length + 4) * 9 / (right - LEFT)))) {
      const anchor = x(tick) > right - 20 ? "end" : "middle", text = tick ? stepText(tick) : "step 0";
      add(svg, "text", { x: x(tick), y: HEIGHT - 6, "text-anchor": anchor }, text);
    }
    for (const mark of data.curves.marks.filter(mark => shown[mark.run] && mark.step <= end))
      add(svg, "line", { class: "change", x1: x(mark.step), x2: x(mark.step), y1: TOP, y2: FLOOR });
    series.forEach(drawSeries);
    cursor = add(svg, "g");
    read(place);
  }

  function drawSeries(one) {
    const group = add(svg, "g", { style: colour(one.run) });
    const point = (value, i) => `${x(one.steps[i]).toFixed(1)} ${axis.y(value).toFixed(1)}`;
    const trace = values => values
      .map((v, i) => v === null ? "" : (i && values[i - 1] !== null ? "L" : "M") + point(v, i)).join("");
    const edge = values => values.flatMap((v, i) => v === null ? [] : [point(v, i)]);
    const outline = [...edge(one.lows), ...edge(one.highs).reverse()];
    if (outline.length) add(group, "path", { class: "band", d: `M${outline.join("L")}Z` });
    if (one.baseline !== null)
      add(group, "path", { class: "baseline", d: `M${LEFT} ${axis.y(one.baseline)}H${right}` });
    if (one.smooth) add(group, "path", { class: "raw", d: trace(one.values) });
    add(group, "path", { class: "curve", d: trace(one.smooth ?? one.values) });
    // Markers are at measured values, never at smoothed ones. The last is always marked.
    const { values } = one, last = values.length - 1;
    const stride = values.length <= MOST_MARKED_POINTS ? 1
      : chart.series.length > 1 ? Math.ceil(values.length / MARKERS_ON_A_LONG_CURVE) : Infinity;
    values.forEach((value, i) => {
      const isAlone = (values[i - 1] ?? null) === null && (values[i + 1] ?? null) === null;
      if (value !== null && (isAlone || (last - i) % stride === 0))
        addMarker(group, one.run, x(one.steps[i]), axis.y(value), 2.8);
    });
  }

  const nearest = (among, step) => among.reduce(
    (best, own, i) => Math.abs(own - step) < Math.abs(among[best] - step) ? i : best, 0);

  function read(index) {
    place = Math.min(index, steps.length - 1);
    cursor.replaceChildren();
    readout.replaceChildren();
    if (place < 0) return;
    const step = steps[place];
    add(cursor, "line", { class: "cursor", x1: x(step), x2: x(step), y1: TOP, y2: FLOOR });
    for (const one of series) {
      const i = nearest(one.steps, step), value = one.values[i];
      const name = shown.length > 1 ? `${data.curves.labels[one.run]}, ` : "";
      const notes = [
        one.lows[i] !== one.highs[i] &&
          `mean of a range from ${figureText(one.lows[i])} to ${figureText(one.highs[i])}`,
        one.smooth && `smoothed ${figureText(one.smooth[i])}`,
        one.baseline !== null && `baseline ${figureText(one.baseline)}`,
      ].filter(Boolean).join("; ");
      const text = `${name}step ${stepText(one.steps[i])}: ${figureText(value)}`;
      add(readout, "div", { class: "key", style: runStyle(one.run) }, notes ? `${text} (${notes})` : text);
      if (value !== null) addMarker(cursor, one.run, x(one.steps[i]), axis.y(value), 4);
    }
    for (const mark of data.curves.marks)
      if (shown[mark.run] && (nearest(steps, mark.step) === place || Math.abs(x(mark.step) - x(step)) < 4))
        add(readout, "div", { class: "faint" }, mark.text);
    placeReadout();
  }

  // The readout goes below the chart, or else above it, or else over it: wherever the window has room.
  function placeReadout() {
    if (place < 0) return;
    const plot = svg.getBoundingClientRect(), height = readout.offsetHeight;
    const isInView = plot.bottom > 0 && plot.top < innerHeight;
    let top = plot.bottom;
    if (isInView && top + height > innerHeight) top = plot.top >= height ? plot.top - height : innerHeight - height;
    readout.style.top = `${top - figure.getBoundingClientRect().top}px`;
  }

  svg.onpointermove = svg.onpointerdown = event => {
    const across = event.clientX - svg.getBoundingClientRect().left;
    read(nearest(steps, (across - LEFT) / (right - LEFT) * steps.at(-1)));
  };
  svg.onpointerleave = event => event.pointerType === "touch" || read(-1);
  svg.onblur = () => read(-1);
  svg.addEventListener("focus", () => place < 0 && read(steps.length - 1));
  svg.onkeydown = event => {
    const stride = event.shiftKey ? 20 : 1;
    const to = { ArrowLeft: place - stride, ArrowRight: place + stride, Home: 0, End: Infinity }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    svg.scrollIntoView({ block: "nearest" });
    read(Math.max(to, 0));
  };
  if (chart.note) add(figure, "p", { class: "caveat" }, chart.note);
  for (const kind of ["scroll", "resize"]) addEventListener(kind, placeReadout, { passive: true });
  new ResizeObserver(() => figure.clientWidth && figure.clientWidth !== width && draw()).observe(figure);
  redraws.push(draw);
}

const redraw = () => redraws.forEach(draw => draw());
for (const section of data.curves.sections) {
  const holder = section.folded ? add(byId("curves"), "details") : byId("curves");
  if (section.folded) add(holder, "summary", {}, section.title);
  const grid = add(holder, "div", { class: "charts" });
  for (const chart of section.charts) addChart(grid, chart);
}
if (shown.length > 1) data.curves.runs.forEach((name, run) => {
  const label = add(byId("legend"), "label");
  add(label, "input", { type: "checkbox", checked: "" }).onchange = event => {
    shown[run] = event.target.checked;
    redraw();
  };
  add(label, "span", { class: "key", style: runStyle(run) }, name);
});
for (const key of document.querySelectorAll("[data-run]")) key.style = runStyle(Number(key.dataset.run));
smoothing.oninput = logarithmic.onchange = redraw;
redraw();
