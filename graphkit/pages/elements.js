"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = id => document.getElementById(id);
// The golden angle keeps neighbouring numbers far apart in hue.
const colour = number => `--c: hsl(${(212 + 137.5 * number) % 360} 68% var(--light))`;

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
