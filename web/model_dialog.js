// The model picker, and the button that opens it.

import { openChat } from "./chats.js";
import { button, byId, h, icon, patch } from "./dom.js";
import { downloadRow } from "./download_view.js";
import { percent } from "./format.js";
import { downloads, loadedModel, modelOf, pickModel, refreshModels, server } from "./models.js";
import { addView, redraw } from "./redraw.js";

const dialog = byId("model-dialog");
const search = byId("model-search");

export function openModelDialog() {
  search.value = "";
  dialog.showModal();
  redraw();
  refreshModels();
}

function draw() {
  const chosen = modelOf(openChat());
  const running = [...downloads.values()].find((progress) => !progress.error);
  byId("model-name").textContent = chosen ?? "No model";
  byId("model-progress").textContent = running ? `↓ ${percent(running.completed, running.total)}` : "";
  if (!dialog.open) return;

  const typed = search.value.trim();
  const matches = (name) => name.toLowerCase().includes(typed.toLowerCase());
  const ready = server.models.filter(matches);
  const offered = downloadsOnOffer(typed, matches);
  patch(
    byId("model-lists"),
    h("div", {}, server.error && h("p", { class: "problem", role: "alert" }, server.error.message)),
    section(
      "Ready",
      ready.map((name) => readyRow(name, name === chosen)),
    ),
    section(
      "Download",
      offered.map((model) => downloadRow(model, model.note)),
    ),
  );
}

// Those asked for by a name of their own come first, then the server's list, or else whatever was typed.
function downloadsOnOffer(typed, matches) {
  const { downloadable = [], machine } = server.status ?? {};
  const known = downloadable.filter(({ name }) => matches(name) && !server.models.includes(name));
  const names = new Set(downloads.keys());
  if (typed !== "" && known.length === 0 && !server.models.some(matches)) names.add(typed);
  if (/^[^\s/]+\/\S+$/.test(typed) && !server.models.includes(typed)) names.add(typed);
  for (const { name } of known) names.delete(name);
  const withNote = (model) => ({
    ...model,
    note: model.bytes > machine.budget_bytes && "more than this machine's memory",
  });
  return [...[...names].map((name) => ({ name })), ...known.map(withNote)];
}

function section(title, rows) {
  return h("section", { hidden: rows.length === 0 }, h("h3", {}, title), h("ul", { class: "rows" }, rows));
}

function readyRow(name, isChosen) {
  const pick = () => {
    dialog.close();
    pickModel(name);
  };
  const state =
    loadedModel(name) && h("span", { class: "tag" }, loadedModel(name).is_loading ? "Loading" : "In memory");
  const label = [h("span", { class: "name" }, name), state, icon("check")];
  return h("li", { key: name }, button(label, pick, { class: "row choice", "aria-current": isChosen && "true" }));
}

export function startModelDialog() {
  addView(draw);
  byId("model-button").onclick = openModelDialog;
  search.oninput = redraw;
  search.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    dialog.querySelector(".rows button")?.focus();
  };
}
