// The answer of /status, drawn.

import { h } from "./dom.js";
import { count, duration, joined, percent, plural, rate, size } from "./format.js";

export function devicesView(status) {
  const idle = h(
    "section",
    {},
    h("p", { class: "hint" }, "No model is in memory. One loads with the first message."),
    route([status.machine]),
  );
  return [status.models.length > 0 ? status.models.map(modelView) : idle, serverView(status)];
}

function modelView(model) {
  const title = h("h3", { class: "name" }, model.name);
  if (model.is_loading) return h("section", {}, title, h("p", { class: "hint" }, "Loading…"));
  const { pages, seconds_until_unloaded: left } = model;
  const facts = joined(model.type, `context ${count(model.context)}`, model.split !== "none" && `${model.split} split`);
  const leaves =
    model.running === 0 && Number.isFinite(left) && `Unloads if unused for ${duration(Math.max(1, left))} more.`;
  const step = model.compute_seconds + model.transfer_seconds;
  return h(
    "section",
    {},
    title,
    h("p", { class: "hint" }, facts),
    h("dl", { class: "speeds" }, speed("Writing", model.decode_tps), speed("Reading", model.prefill_tps)),
    route(model.devices),
    gauge("One step", step > 0 ? duration(step) : "–", step, [
      [model.compute_seconds, `Compute ${duration(model.compute_seconds)}`],
      [model.transfer_seconds, `Transfer ${duration(model.transfer_seconds)}`],
    ]),
    gauge("KV cache", plural(pages.capacity, "page"), pages.capacity, [
      [pages.held, `In use ${count(pages.held)}`],
      [pages.cached, `Kept for reuse ${count(pages.cached)}`],
    ]),
    leaves && h("p", { class: "hint" }, leaves),
  );
}

function speed(label, tokensPerSecond) {
  const value = h("strong", {}, tokensPerSecond > 0 ? rate(tokensPerSecond) : "–");
  return h("div", {}, h("dt", {}, label), h("dd", {}, value, " tokens/s"));
}

function route(devices) {
  return h("ol", { class: "route", "aria-label": "Devices" }, devices.map(deviceView));
}

function deviceView({ name, address, device, share, planned_bytes: planned, budget_bytes: budget, ...measured }) {
  const pace = joined(
    measured.bytes_per_second > 0 && `Reads weights at ${rate(measured.bytes_per_second / 1e9)} GB/s`,
    measured.latency_seconds > 0 && `${duration(measured.latency_seconds)} away`,
  );
  return h(
    "li",
    {},
    h(
      "p",
      { class: "pair" },
      h("strong", { class: "name" }, name),
      h("span", { class: "hint" }, address || "this machine"),
    ),
    h("p", { class: "hint" }, device),
    pace && h("p", { class: "hint" }, pace),
    gauge(share || "Memory", `${size(planned)} of ${size(budget)}`, budget, [[planned]]),
  );
}

// Each part is an amount and its legend. The bar only repeats the text, so screen readers skip it.
function gauge(label, value, whole, parts) {
  const width = (amount) => `${whole > 0 ? Math.min(100, (100 * amount) / whole) : 0}%`;
  return h(
    "div",
    { class: "gauge" },
    h("p", { class: "pair" }, h("span", {}, label), h("span", { class: "hint" }, value)),
    h(
      "div",
      { class: "bar", "aria-hidden": "true" },
      parts.map(([amount]) => h("i", { style: { width: width(amount) } })),
    ),
    parts.length > 1 &&
      h(
        "ul",
        { class: "legend" },
        parts.map(([, legend]) => h("li", {}, legend)),
      ),
  );
}

function serverView({ running, waiting, totals, resident_bytes: resident, version }) {
  const rows = {
    Requests: `${count(running)} running, ${count(waiting)} waiting`,
    "Tokens written": count(totals.generated_tokens),
    "Tokens read": `${count(totals.prompt_tokens)}, ${percent(totals.reused_tokens, totals.prompt_tokens)} from the cache`,
    "First token":
      totals.first_tokens > 0 ? `${duration(totals.first_token_seconds / totals.first_tokens)} on average` : "–",
    "Resident memory": size(resident),
  };
  const row = ([label, value]) => h("div", { class: "pair" }, h("dt", {}, label), h("dd", {}, value));
  return h(
    "section",
    {},
    h("h3", {}, `Caravan ${version}`),
    h("dl", { class: "totals" }, Object.entries(rows).map(row)),
  );
}
