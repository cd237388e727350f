// What an empty chat shows: a greeting, a first model to download, or why the server cannot be used.

import { openChat } from "./chats.js";
import { button, h } from "./dom.js";
import { downloadRow } from "./download_view.js";
import { openModelDialog } from "./model_dialog.js";
import { downloads, modelOf, refreshModels, server } from "./models.js";

const STARTERS = {
  "llama3.2:1b": "Small and quick",
  "llama3.2:3b": "A good first choice",
  "qwen3:8b": "Slower, and reasons before it answers",
};
// Of the memory budget; the rest is for the context.
const WEIGHTS_SHARE = 0.8;

export function welcome() {
  const scene = h(
    "svg",
    { class: "scene", viewBox: "0 0 480 150", "aria-hidden": "true" },
    h("use", { href: "/web/scene.svg#scene" }),
  );
  return h("section", { class: "welcome" }, scene, contents());
}

function contents() {
  const { error, status, models } = server;
  if (models.length > 0) {
    const model = h("strong", {}, modelOf(openChat()));
    return [
      h("h2", {}, "Where to?"),
      h("p", {}, model, " runs on your own machines. Chats are saved in this browser."),
    ];
  }
  if (error) {
    const retry = button(error.status === 401 ? "Enter the key" : "Try again", refreshModels, { class: "primary" });
    return [h("h2", {}, "Not connected"), h("p", { role: "alert" }, error.message), retry];
  }
  return status ? firstModel(status) : [];
}

function firstModel({ downloadable, machine }) {
  const starters = downloadable.filter(
    ({ name, bytes }) => name in STARTERS && bytes < machine.budget_bytes * WEIGHTS_SHARE,
  );
  const others = [...downloads.keys()].filter((name) => !starters.some((starter) => starter.name === name));
  const rows = [...starters.sort((a, b) => a.bytes - b.bytes), ...others.map((name) => ({ name }))];
  return [
    h("h2", {}, "First, a model"),
    h("p", {}, "Download one once, and it runs here with no network."),
    rows.length > 0 &&
      h(
        "ul",
        { class: "rows" },
        rows.map((row) => downloadRow(row, STARTERS[row.name])),
      ),
    button("See all models", openModelDialog),
  ];
}
