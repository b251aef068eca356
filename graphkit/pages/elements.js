"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = id => document.getElementById(id);
// style.css has this many colours. Text or a shape always goes with one, since they come round again.
const COLOURS = 7;
const colour = number => `--c: var(--colour-${number % COLOURS})`;

const parsed = document.createElement("template");
parsed.innerHTML = "<svg></svg>";
const SVG_TAGS = new Set(["svg", "g", "line", "path", "circle", "rect", "text", "title", "polygon"]);

// Append an element. `text` is never read as markup.
function add(parent, tag, attributes = {}, text = "") {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS(parsed.content.firstChild.namespaceURI, tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  parent.append(made);
  return made;
}
