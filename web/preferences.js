// What outlasts a chat: the theme, the API key, and what new chats start with.

import { warn } from "./notices.js";
import { redraw } from "./redraw.js";
import { isNumbers, isText, Slot } from "./storage.js";

const DEFAULTS = {
  theme: "system",
  key: "",
  model: "",
  system: "",
  sampler: "standard",
  sampling: {},
  uncertainty: null,
};

const isSound = (record) =>
  [record.theme, record.key, record.model, record.system].every(isText) && isNumbers(record.sampling);
const slot = new Slot("caravan.preferences", isSound);

export const preferences = { ...DEFAULTS };
let unsaved = {};

// Changes are laid over what is stored now, so that those of another tab stay.
export function prefer(changes) {
  Object.assign(unsaved, changes);
  reload();
  const outcome = slot.write(preferences);
  if (outcome === "saved") unsaved = {};
  if (outcome === "full") warn("The browser's storage is full, so this setting is not saved. Delete some chats.");
}

function reload() {
  Object.assign(preferences, slot.read(), unsaved);
}

export function startPreferences() {
  reload();
  addEventListener("storage", ({ key }) => {
    if (key !== slot.key) return;
    reload();
    redraw();
  });
  if (!slot.problem) return;
  const cause = slot.problem === "newer" ? "are from a newer version of Caravan" : "are damaged";
  const reset = () => {
    slot.remove();
    prefer({});
  };
  warn(`The saved settings ${cause}. They are left as they are, and changes will not be saved.`, {
    label: "Reset settings",
    run: reset,
  });
}
