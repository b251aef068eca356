// While the run goes on, the file is rewritten and the page reloads it.
const RELOAD_SECONDS = 20, SUSPICIOUS_MINUTES = 10;
const folds = [...document.querySelectorAll("details")];
const kept = new URLSearchParams(location.hash.slice(1));
if (kept.has("scroll")) {
  smoothing.value = kept.get("smoothing");
  logarithmic.checked = kept.get("logarithmic") === "true";
  const open = kept.getAll("open");
  folds.forEach(fold => fold.open = open.includes(fold.firstElementChild.textContent));
  redraw();
  addEventListener("load", () => scrollTo(0, Number(kept.get("scroll"))));
}

function reloadUnlessInUse() {
  if (Date.now() - lastUsed < 5000 || String(getSelection())) return;
  const state = new URLSearchParams({
    scroll: scrollY, smoothing: smoothing.value, logarithmic: logarithmic.checked,
  });
  for (const fold of folds) if (fold.open) state.append("open", fold.firstElementChild.textContent);
  history.replaceState(null, "", `#${state}`);
  location.reload();
}

let lastUsed = 0;
if (data.running) {
  const minutes = Math.floor((Date.now() / 1000 - data.written) / 60);
  byId("age").textContent = minutes < SUSPICIOUS_MINUTES
    ? "This page reloads itself."
    : `That was ${minutes.toLocaleString("en")} minutes ago. The run may have been killed: check with graphkit status.`;
  for (const kind of ["pointermove", "keydown", "wheel"])
    addEventListener(kind, () => lastUsed = Date.now(), { passive: true });
  setInterval(reloadUnlessInUse, 1000 * RELOAD_SECONDS);
}
