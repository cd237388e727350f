// The open chat's system prompt and sampler, which new chats then start with, and the page's own settings.

import { openChat, save } from "./chats.js";
import { byId, h, patch } from "./dom.js";
import { server } from "./models.js";
import { isPanelOpen } from "./panels.js";
import { prefer, preferences } from "./preferences.js";
import { addView, redraw } from "./redraw.js";
import { isRecorded, samplerOf, SAMPLERS } from "./samplers.js";

// `name` is the request's field. One that is left empty is not sent, and the server's default holds.
const FIELDS = [
  {
    name: "temperature",
    label: "Temperature",
    min: 0,
    max: 1000,
    slider: [0, 2, 0.05],
    hint: "0 always takes the likeliest token.",
  },
  { name: "top_p", label: "Top-p", min: 0, max: 1, slider: [0, 1, 0.01] },
  { name: "min_p", label: "Min-p", min: 0, max: 1, slider: [0, 1, 0.01] },
  { name: "top_k", label: "Top-k", min: 0, max: 1e6, isWhole: true, slider: [0, 200, 1], hint: "0 keeps every token." },
  { name: "repeat_penalty", label: "Repeat penalty", min: 0.01, max: 100, slider: [1, 2, 0.01] },
  { name: "max_tokens", label: "Reply limit, in tokens", min: 1, max: 1e9, isWhole: true, unset: "None" },
  { name: "seed", label: "Seed", min: 0, max: Number.MAX_SAFE_INTEGER, isWhole: true, unset: "Random" },
];

function change(changes) {
  Object.assign(openChat().record, changes);
  prefer(changes);
  save(openChat());
  redraw();
}

function setField(name, text) {
  const sampling = { ...openChat().record.sampling, [name]: Number(text) };
  if (text === "") delete sampling[name];
  change({ sampling });
}

function fieldView({ name, label, min, max, isWhole, slider, hint }) {
  const id = `sampling-${name}`;
  const number = { id, type: "number", min, max, step: isWhole ? 1 : "any" };
  const oninput = ({ target }) => target.validity.valid && setField(name, target.value);
  const range = slider && { type: "range", min: slider[0], max: slider[1], step: slider[2] };
  return h(
    "div",
    { class: "field" },
    h("label", { for: id }, label),
    h("input", { ...number, "aria-describedby": `${id}-hint`, oninput, onblur: draw }),
    range && h("input", { ...range, id: `${id}-slider`, "aria-label": `${label} slider`, tabindex: -1, oninput }),
    h(
      "p",
      { id: `${id}-hint`, class: "hint" },
      h("span", { class: "problem" }, `Enter a ${isWhole ? "whole " : ""}number from ${min} to ${max}.`),
      hint,
    ),
  );
}

// What is being typed is left alone.
function showValue(input, value) {
  if (input !== document.activeElement && input.value !== String(value)) input.value = value;
}

function draw() {
  document.documentElement.dataset.theme = preferences.theme;
  if (!isPanelOpen("settings")) return;
  const { record } = openChat();
  const { system, sampling } = record;
  const { hint, base } = SAMPLERS[samplerOf(record)];
  showValue(byId("sampler"), samplerOf(record));
  patch(byId("sampler-hint"), hint);
  byId("uncertainty").checked = isRecorded(record);
  showValue(byId("system"), system);
  showValue(byId("theme"), preferences.theme);
  for (const { name, slider, unset } of FIELDS) {
    const usual = unset ?? base?.[name] ?? server.status?.sampling[name] ?? "";
    byId(`sampling-${name}`).placeholder = usual;
    showValue(byId(`sampling-${name}`), sampling[name] ?? "");
    if (slider) showValue(byId(`sampling-${name}-slider`), sampling[name] ?? usual);
  }
  byId("reset-sampling").setAttribute("aria-disabled", Object.keys(sampling).length === 0);
  byId("forget-key").hidden = preferences.key === "";
}

export function startSettingsPanel() {
  addView(draw);
  patch(byId("sampling"), FIELDS.map(fieldView));
  byId("system").oninput = ({ target }) => change({ system: target.value });
  patch(
    byId("sampler"),
    Object.entries(SAMPLERS).map(([value, { label }]) => h("option", { value }, label)),
  );
  // Unless the user has switched it on, the recording follows the sampler.
  byId("sampler").onchange = ({ target }) =>
    change({ sampler: target.value, uncertainty: openChat().record.uncertainty || null });
  byId("uncertainty").onchange = ({ target }) => change({ uncertainty: target.checked });
  byId("reset-sampling").onclick = () => change({ sampling: {} });
  byId("theme").onchange = ({ target }) => {
    prefer({ theme: target.value });
    redraw();
  };
  byId("forget-key").onclick = () => {
    prefer({ key: "" });
    byId("settings").focus();
    redraw();
  };
}
