// Messages about the page as a whole. They stay until they are dismissed, or the next one of their kind comes.

import { button, byId, h, iconButton, patch } from "./dom.js";

const shown = new Map(); // kind -> description

// For screen readers alone.
export function announce(text) {
  patch(byId("announcer"), h("p", { key: Symbol() }, text));
}

// `action` is a `label` and a function to `run`.
export function notify(text, action) {
  show("news", text, action);
}

export function warn(text, action) {
  show("warning", text, action);
}

function show(kind, text, action) {
  const dismiss = () => {
    shown.delete(kind);
    draw();
    byId("main").focus();
  };
  const act = () => {
    dismiss();
    action.run();
  };
  const attributes = { key: kind, class: `notice ${kind}`, role: kind === "warning" ? "alert" : null };
  const buttons = [action && button(action.label, act), iconButton("close", "Dismiss", dismiss)];
  shown.set(kind, h("div", attributes, h("p", {}, text), buttons));
  draw();
}

export function clearNews() {
  shown.delete("news");
  draw();
}

function draw() {
  patch(byId("notices"), [...shown.values()]);
}
