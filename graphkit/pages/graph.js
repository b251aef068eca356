// Draws `data.graph`, which inspection/diagram.py describes, one level at a time.
const { members, layouts, levels, texts, devices, links, box } = data.graph;
const [NAME, PARENT, KIND, DETAIL, SHARES, COMPUTES] = [0, 1, 2, 3, 4, 5], [OP, SCOPE, GROUP] = [0, 1, 2];
const MOST_MATCHES = 40, MOST_VARIABLES = 300, MOST_OPEN_LINKS = 8;
// Below LEAST_FIT, 12-pixel text would be drawn smaller than 11, so a drawing scrolls instead.
const LEAST_FIT = 11 / 12, LEAST_ZOOM = 0.4, NAME_LETTERS = 20, NOTE_LETTERS = 28;
const deviceColour = number => number < 0 ? "--c: var(--faint)" : colour(number);
const shortened = (text, most) =>
  text.length <= most ? text : `${text.slice(0, most / 2 - 1)}\u2026${text.slice(-most / 2)}`;
const own = id => texts[members[id][NAME]], detail = id => texts[members[id][DETAIL]];
const shares = id => data.graph.shares[members[id][SHARES]];
const mainColour = id => deviceColour(shares(id)[0]?.[0] ?? -1);
const placesOf = id => shares(id).filter(([device]) => device >= 0).map(([device]) => devices[device]);
// In pixels, for an arrow between devices. The busiest link's bytes, or more, get the most.
const thickness = bytes => 1.8 + 4 * Math.min(1, bytes / (links[0]?.bytes || 1));
let level = 0, zoom = 1;

// Parents come before their members. A group's name is left out of its members' full names.
const fullNames = [], prefixes = [""];
members.forEach((member, id) => {
  const prefix = id ? prefixes[member[PARENT]] : "";
  fullNames[id] = prefix + own(id);
  if (id && member[KIND] !== OP) prefixes[id] = member[KIND] === GROUP ? prefix : `${fullNames[id]}/`;
});

function activate(element, action) {
  element.onclick = action;
  if (element.tagName !== "BUTTON") element.onkeydown = event => {
    if (event.key === "Enter" || event.key === " ") { event.preventDefault(); action(); }
  };
}

// Return the names of a member's devices, or of the main one and how many more if they do not fit.
function placesText(id) {
  const places = placesOf(id), all = places.join(", ");
  return all.length <= NOTE_LETTERS || places.length < 2 ? all : `${places[0]} +${places.length - 1}`;
}

function chip(parent, id, label, action, note = [detail(id), placesText(id)].filter(Boolean).join(", ")) {
  const kind = members[id][KIND] === OP ? "" : "scope";
  const button = add(parent, "button", { class: kind, style: mainColour(id), "data-id": id }, `${label} `);
  add(button, "small", {}, note);
  activate(button, action);
}

function go(scope, chosen) {
  const hash = `#scope=${scope}${chosen ? `&at=${chosen}` : ""}`;
  // Setting the same fragment again fires no event, but should still bring its op into view.
  if (hash === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = hash;
}
const reveal = id => go(members[id][PARENT], id);
const enter = id => members[id][KIND] === OP ? reveal(id) : go(id);

function drawMember(svg, id, [x, y], isOutside) {
  const [width, height] = box, isOp = members[id][KIND] === OP;
  const name = isOutside ? fullNames[id] : own(id), note = isOutside ? "outside this scope" : detail(id);
  const group = add(svg, "g", {
    class: `member ${isOutside ? "outside" : isOp ? "op" : "scope"}`, style: mainColour(id),
    transform: `translate(${x - width / 2} ${y - height / 2})`, "data-id": id,
    tabindex: 0, role: "button", "aria-label": [name, note, ...placesOf(id)].join(", "),
  });
  add(group, "title", {}, [fullNames[id], detail(id), ...placesOf(id)].join("\n"));
  add(group, "rect", { class: "box", width, height, rx: isOp ? height / 2 : 4 });
  const place = placesText(id), top = place ? 17 : 26, x0 = width / 2;
  add(group, "text", { x: x0, class: "name", "data-name": name, "data-top": top });
  add(group, "text", { x: x0, y: top + 16, class: "detail" }, shortened(note, NOTE_LETTERS));
  if (place) add(group, "text", { x: x0, y: top + 31, class: "place" }, shortened(place, NOTE_LETTERS));
  let start = 0;
  if (!isOp && !isOutside) for (const [device, share] of shares(id)) {
    const strip = { x: start * width, y: height - 4, width: share * width, height: 4 };
    add(group, "rect", { class: "share", style: deviceColour(device), ...strip });
    start += share;
  }
  activate(group, () => isOutside ? reveal(id) : enter(id));
  const stress = isOn => svg.querySelectorAll(".edge").forEach(edge =>
    edge.classList.toggle("dimmed", isOn && !edge.dataset.ends.split(" ").includes(String(id))));
  for (const kind of ["pointerenter", "focus"]) group.addEventListener(kind, () => stress(true));
  for (const kind of ["pointerleave", "blur"]) group.addEventListener(kind, () => stress(false));
}

function drawEdge(svg, [source, target, label, bytes, sent], { curve, tip, place }) {
  const crossing = texts[bytes] ? "edge crossing" : "edge";
  const group = add(svg, "g", {
    class: crossing, style: `--thickness: ${thickness(sent)}px`, "data-ends": `${source} ${target}`,
  });
  const ends = source === target ? `inside ${fullNames[source]}` : `${fullNames[source]} to ${fullNames[target]}`;
  add(group, "title", {}, `${ends}\n${texts[label]} ${texts[bytes]}`);
  add(group, "path", { d: `M${curve[0]}C${curve.slice(1).join(" ")}` });
  const [x, y] = curve.at(-1), [dx, dy] = [tip[0] - x, tip[1] - y].map(d => d * (0.2 + thickness(sent) / 10));
  add(group, "polygon", { points: `${tip} ${x - dy},${y + dx} ${x + dy},${y - dx}` });
  const left = place[0] + 5, top = place[1] + (texts[bytes] ? -2 : 4);
  add(group, "text", { x: left, y: top }, shortened(texts[label], 20));
  add(group, "text", { x: left, y: top + 13, class: "bytes" }, texts[bytes]);
}

function setZoom(wanted) {
  zoom = Math.max(wanted, LEAST_ZOOM);
  const svg = byId("drawing").firstChild, [width, height] = layouts[levels[level].layout].size;
  const isFar = zoom < LEAST_FIT, letters = isFar ? 2 * Math.floor(NAME_LETTERS * zoom / 2 + 0.5) : NAME_LETTERS;
  svg.setAttribute("width", width * zoom);
  svg.setAttribute("height", height * zoom);
  svg.style.setProperty("--zoom", zoom);
  svg.classList.toggle("far", isFar);
  for (const text of svg.querySelectorAll(".name")) {
    text.textContent = shortened(text.dataset.name, letters);
    text.setAttribute("y", isFar ? box[1] / 2 : text.dataset.top);
  }
}

function showLevel(scope) {
  level = scope;
  const { layout, drawn, edges, loose } = levels[level], placed = layouts[layout];
  for (const id of ["trail", "drawing", "loose"]) byId(id).replaceChildren();
  const trail = [level];
  while (trail[0]) trail.unshift(members[trail[0]][PARENT]);
  trail.forEach((id, i) => {
    const current = id === level ? { "aria-current": "location" } : {};
    activate(add(byId("trail"), "button", current, id ? own(id) : "everything"), () => go(id, trail[i + 1]));
  });
  add(byId("trail"), "small", {}, detail(level));
  byId("flow").hidden = !drawn.length;
  const svg = add(byId("drawing"), "svg", { viewBox: `0 0 ${placed.size.join(" ")}` });
  // The arrows that send the most are drawn last, so that no other runs over their labels.
  const lightestFirst = [...placed.edges.keys()].sort((a, b) => edges[a].at(-1) - edges[b].at(-1));
  for (const i of lightestFirst) drawEdge(svg, edges[i], placed.edges[i]);
  drawn.forEach((id, i) => drawMember(svg, id, placed.nodes[i], members[id][PARENT] !== level));
  setZoom(Math.max(LEAST_FIT, Math.min(1, (byId("drawing").clientWidth - 20) / placed.size[0])));
  byId("drawing").scrollTop = 0;
  if (drawn.length) {
    const topmost = placed.nodes.reduce((a, b) => b[1] < a[1] ? b : a);
    byId("drawing").scrollLeft = topmost[0] * zoom - byId("drawing").clientWidth / 2;
  }
  const undrawn = edges.length - placed.edges.length;
  byId("aside").textContent =
    (undrawn ? `${undrawn} arrows with fewer bytes are not drawn; select an op to list all of its own. ` : "") +
    (drawn.length && loose.length ? "Also here, with no arrow drawn:" : "");
  for (const id of loose) chip(byId("loose"), id, own(id), () => enter(id));
}

function describe(id) {
  const panel = byId("selected");
  add(panel, "h3", {}, fullNames[id]);
  add(panel, "p", {}, [detail(id), ...placesOf(id)].join("; "));
  for (const [heading, here, there] of [["From", 1, 0], ["To", 0, 1]]) {
    const edges = levels[level].edges.filter(edge => edge[here] === id && edge[there] !== id);
    const list = edges.length && add(panel, "div", { class: "chips" }, heading);
    for (const edge of edges) {
      const carried = [texts[edge[2]], texts[edge[3]] && `${texts[edge[3]]} between devices`];
      chip(list, edge[there], fullNames[edge[there]], () => reveal(edge[there]), carried.filter(Boolean).join(", "));
    }
  }
}

function addDevice(parent, number) {
  const key = add(parent, "span", { class: "key", style: colour(number) });
  for (const part of devices[number].split(/(?<=\/)/)) add(key, "span", {}, part);
}

function addLink(parent, { source, target, bytes, text, parts, rest }) {
  const row = add(parent, "div", { class: "link" }), ends = add(row, "div", { class: "ends" });
  addDevice(ends, source);
  add(ends, "b", { style: `--thickness: ${thickness(bytes)}px` }, text);
  addDevice(ends, target);
  const list = add(row, "div", { class: "chips" });
  for (const part of parts) chip(list, part.member, part.name, () => reveal(part.member), part.text);
  if (rest) add(list, "small", {}, rest);
}

// The open scope and selected op are kept in the URL, so Back works and a link can name an op.
function follow(event) {
  const asked = new URLSearchParams(location.hash.slice(1));
  const scope = Number(asked.get("scope")), chosen = Number(asked.get("at"));
  if (!event || scope !== level) showLevel(levels[scope] ? scope : 0);
  byId("selected").replaceChildren();
  document.querySelectorAll(".chosen").forEach(element => element.classList.remove("chosen"));
  const target = document.querySelector(`:is(#drawing, #loose) [data-id="${chosen}"]`);
  if (target) {
    target.classList.add("chosen");
    describe(chosen);
    target.scrollIntoView({ block: "center", inline: "center" });
  }
  if (event) (target ?? byId("trail").querySelector("[aria-current]")).focus({ preventScroll: !!target });
}

const wordsOf = input => input.value.toLowerCase().split(" ").filter(Boolean);
let searchable;
byId("find").oninput = () => {
  searchable ??= members.map((member, id) =>
    id && member[KIND] !== GROUP ? `${fullNames[id]} ${member[KIND] === OP ? detail(id) : ""}`.toLowerCase() : "");
  const words = wordsOf(byId("find")), matches = [];
  if (words.length)
    searchable.forEach((text, id) => words.every(word => text.includes(word)) && matches.push(id));
  // First come those that the words name, before what lies inside them; then those that compute.
  const named = words.at(-1)?.split("/").filter(Boolean).at(-1) ?? "";
  const rank = id => (own(id).toLowerCase().includes(named) ? 0 : 2) + (members[id][COMPUTES] ? 0 : 1);
  const ranks = new Map(matches.map(id => [id, rank(id)]));
  matches.sort((a, b) => ranks.get(a) - ranks.get(b) || fullNames[a].length - fullNames[b].length);
  const cut = matches.length > MOST_MATCHES ? `; the first ${MOST_MATCHES}:` : "";
  byId("found").textContent = words.length ? `${matches.length.toLocaleString("en")} found${cut}` : "";
  byId("matches").replaceChildren();
  for (const id of matches.slice(0, MOST_MATCHES)) chip(byId("matches"), id, fullNames[id], () => reveal(id));
};
byId("find").onkeydown = event => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  byId("matches").firstChild?.click();
};

function filterVariables() {
  const words = wordsOf(byId("search")), body = document.querySelector("#variables tbody");
  const rows = data.variables.filter(row => {
    const text = row.join(" ").toLowerCase();
    return words.every(word => text.includes(word));
  });
  body.replaceChildren();
  for (const row of rows.slice(0, MOST_VARIABLES)) {
    const line = add(body, "tr");
    for (const cell of row) add(line, "td", {}, cell);
  }
  const cut = rows.length > MOST_VARIABLES ? `; the first ${MOST_VARIABLES}:` : "";
  byId("count").textContent = `${rows.length} of ${data.variables.length}${cut}`;
}

devices.forEach((_, number) => addDevice(byId("devices"), number));
links.slice(0, MOST_OPEN_LINKS).forEach(link => addLink(byId("links"), link));
if (links.length > MOST_OPEN_LINKS) {
  const fold = add(byId("links"), "details");
  add(fold, "summary", {}, `${links.length - MOST_OPEN_LINKS} more, with no more bytes than those`);
  links.slice(MOST_OPEN_LINKS).forEach(link => addLink(fold, link));
}
byId("smaller").onclick = () => setZoom(zoom / 1.3);
byId("larger").onclick = () => setZoom(zoom * 1.3);
addEventListener("keydown", event => {
  if (event.key === "Escape" && level && event.target.tagName !== "INPUT") reveal(level);
});
addEventListener("hashchange", follow);
follow();
if (byId("search")) {
  byId("search").oninput = filterVariables;
  // A URL fragment that names no scope is used to search the variables.
  if (!location.hash.startsWith("#scope="))
    byId("search").value = new URLSearchParams(`words=${location.hash.slice(1)}`).get("words");
  filterVariables();
}
