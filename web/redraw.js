// Every view draws itself from the state, and whoever changes the state calls `redraw`.

const views = [];
let isDue = false;

export function addView(draw) {
  views.push(draw);
}

export function redraw() {
  isDue = false;
  for (const draw of views) draw();
}

// For changes that may come faster than the screen's frames.
export function redrawSoon() {
  if (!isDue) requestAnimationFrame(() => isDue && redraw());
  isDue = true;
}
