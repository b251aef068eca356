// Draws `data.graph`, which inspection/diagram.py describes, one level at a time.
const { members, layouts, levels, texts, devices, box } = data.graph;
const [NAME, PARENT, KIND, DETAIL, SHARES, SENT] = [0, 1, 2, 3, 4, 5], [OP, SCOPE, GROUP] = [0, 1, 2];
const MOST_MATCHES = 40, MOST_VARIABLES = 300, LEAST_FIT = 0.6;
const deviceColour = number => number < 0 ? "--c: var(--faint)" : colour(number);
const shortened = (text, most) =>
  text.length <= most ? text : `${text.slice(0, most / 2 - 1)}\u2026${text.slice(-most / 2)}`;
const own = id => texts[members[id][NAME]], detail = id => texts[members[id][DETAIL]];
const shares = id => data.graph.shares[members[id][SHARES]];
const mainColour = id => deviceColour(shares(id)[0]?.[0] ?? -1);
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

function chip(parent, id, label, action) {
  const kind = members[id][KIND] === OP ? "" : "scope";
  const button = add(parent, "button", { class: kind, style: mainColour(id), "data-id": id }, `${label} `);
  add(button, "small", {}, detail(id));
  activate(button, action);
}

const go = (scope, chosen) => location.hash = `scope=${scope}${chosen ? `&at=${chosen}` : ""}`;
const reveal = id => go(members[id][PARENT], id);
const enter = id => members[id][KIND] === OP ? reveal(id) : go(id);

function drawMember(svg, id, [x, y], isOutside) {
  const [width, height] = box, isOp = members[id][KIND] === OP;
  const name = isOutside ? fullNames[id] : own(id), note = isOutside ? "outside this scope" : detail(id);
  const group = add(svg, "g", {
    class: `member ${isOutside ? "outside" : isOp ? "op" : "scope"}`, style: mainColour(id),
    transform: `translate(${x - width / 2} ${y - height / 2})`, "data-id": id,
    tabindex: 0, role: "button", "aria-label": `${name}, ${note}`,
  });
  add(group, "title", {}, `${fullNames[id]}\n${detail(id)}`);
  add(group, "rect", { class: "box", width, height, rx: isOp ? height / 2 : 4 });
  const sent = !isOutside && texts[members[id][SENT]], top = sent ? 15 : 23;
  add(group, "text", { x: width / 2, y: top }, shortened(name, 20));
  add(group, "text", { x: width / 2, y: top + 15, class: "detail" }, shortened(note, 28));
  if (sent) add(group, "text", { x: width / 2, y: top + 29, class: "bytes" }, `${sent} between devices`);
  let start = 0;
  if (!isOp && !isOutside) for (const [device, share] of shares(id)) {
    const place = { x: start * width, y: height - 4, width: share * width, height: 4 };
    add(group, "rect", { class: "share", style: deviceColour(device), ...place });
    start += share;
  }
  activate(group, () => isOutside ? reveal(id) : enter(id));
  const stress = isOn => svg.querySelectorAll(".edge").forEach(edge =>
    edge.classList.toggle("dimmed", isOn && !edge.dataset.ends.split(" ").includes(String(id))));
  for (const kind of ["pointerenter", "focus"]) group.addEventListener(kind, () => stress(true));
  for (const kind of ["pointerleave", "blur"]) group.addEventListener(kind, () => stress(false));
}

function drawEdge(svg, [source, target, label, bytes], { curve, tip, place }) {
  const crossing = texts[bytes] ? "edge crossing" : "edge";
  const group = add(svg, "g", { class: crossing, "data-ends": `${source} ${target}` });
  add(group, "title", {}, `${fullNames[source]} to ${fullNames[target]}\n${texts[label]} ${texts[bytes]}`);
  add(group, "path", { d: `M${curve[0]}C${curve.slice(1).join(" ")}` });
  const [x, y] = curve.at(-1), [dx, dy] = [(tip[0] - x) * 0.35, (tip[1] - y) * 0.35];
  add(group, "polygon", { points: `${tip} ${x - dy},${y + dx} ${x + dy},${y - dx}` });
  add(group, "text", { x: place[0], y: place[1] - 1 }, shortened(texts[label], 24));
  add(group, "text", { x: place[0], y: place[1] + 11, class: "bytes" }, texts[bytes]);
}

function resize() {
  const svg = byId("drawing").firstChild, [width, height] = layouts[levels[level].layout].size;
  svg.setAttribute("width", width * zoom);
  svg.setAttribute("height", height * zoom);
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
  placed.edges.forEach((route, i) => drawEdge(svg, edges[i], route));
  drawn.forEach((id, i) => drawMember(svg, id, placed.nodes[i], members[id][PARENT] !== level));
  zoom = Math.max(LEAST_FIT, Math.min(1, (byId("drawing").clientWidth - 20) / placed.size[0]));
  resize();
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
  const places = shares(id).filter(([device]) => device >= 0).map(([device]) => devices[device]);
  add(panel, "p", {}, [detail(id), ...places].join("; "));
  for (const [heading, here, there] of [["From", 1, 0], ["To", 0, 1]]) {
    const edges = levels[level].edges.filter(edge => edge[here] === id);
    const list = edges.length && add(panel, "div", { class: "chips" }, heading);
    for (const edge of edges) {
      const carried = [texts[edge[2]], texts[edge[3]]].filter(Boolean).join(", ");
      chip(list, edge[there], fullNames[edge[there]], () => reveal(edge[there]));
      list.lastChild.lastChild.textContent = carried;
    }
  }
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
  matches.sort((a, b) => fullNames[a].length - fullNames[b].length);
  const cut = matches.length > MOST_MATCHES ? `; the ${MOST_MATCHES} shortest:` : "";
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

devices.forEach((name, number) => add(byId("devices"), "span", { class: "key", style: colour(number) }, name));
byId("smaller").onclick = () => { zoom /= 1.3; resize(); };
byId("larger").onclick = () => { zoom *= 1.3; resize(); };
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
