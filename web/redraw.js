// Every view draws itself from the state, and whoever changes the state calls `redraw`.

const PAUSE_MS = 40;
const views = [];
let isDue = false;

export function addView(draw) {
  views.push(draw);
}

export function redraw() {
  isDue = false;
  for (const draw of views) draw();
}

// For changes that come in a stream. The browser may share its cores with the model, so it draws sparingly, and not at
// all while the tab is hidden.
export function redrawSoon() {
  if (!isDue) setTimeout(() => requestAnimationFrame(() => isDue && redraw()), PAUSE_MS);
  isDue = true;
}
