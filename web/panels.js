// The chat list on the left, and the settings or devices on the right. Where there is no room beside the chat, they
// are drawers over it. layout.css has the same two widths.

import { openChat } from "./chats.js";
import { byId } from "./dom.js";
import { addView, redraw } from "./redraw.js";

const listIsDrawer = matchMedia("(width < 52rem)");
const panelIsDrawer = matchMedia("(width < 72rem)");
const NAMES = ["chats", "settings", "devices"];
let opened = null; // one of NAMES

export const isPanelOpen = (name) => opened === name;
const isDrawerOpen = () => opened !== null && (opened === "chats" ? listIsDrawer : panelIsDrawer).matches;

function draw() {
  for (const name of NAMES) {
    byId(name).hidden = name !== opened && (name !== "chats" || listIsDrawer.matches);
    byId(name).inert = name !== opened && isDrawerOpen();
    byId(`${name}-button`).setAttribute("aria-expanded", name === opened);
  }
  byId("main").inert = isDrawerOpen();
  byId("scrim").hidden = !isDrawerOpen();
}

function open(name) {
  const closed = opened;
  opened = name;
  redraw();
  byId(name ?? `${closed}-button`).focus();
}

export function closeDrawers() {
  if (isDrawerOpen()) open(null);
}

// Escape closes what is in front, or else stops the reply.
function escape({ key, target, isComposing }) {
  if (key !== "Escape" || isComposing || document.querySelector("dialog[open]")) return;
  if (isDrawerOpen() || (opened && byId(opened).contains(target))) open(null);
  else openChat().run?.stop();
}

export function startPanels() {
  addView(draw);
  for (const name of NAMES) {
    byId(`${name}-button`).onclick = () => open(name === opened ? null : name);
    byId(name).querySelector(".close").onclick = () => open(null);
  }
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.querySelector(".close")?.addEventListener("click", () => dialog.close());
  }
  byId("scrim").onclick = closeDrawers;
  listIsDrawer.onchange = panelIsDrawer.onchange = redraw;
  addEventListener("keydown", escape);
}
