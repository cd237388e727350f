// What the server offers, which model a chat uses, and downloads.

import { ApiError, get, pull } from "./api.js";
import { openChat, save } from "./chats.js";
import { announce, notify, warn } from "./notices.js";
import { prefer, preferences } from "./preferences.js";
import { redraw, redrawSoon } from "./redraw.js";

export const server = {
  status: null, // the latest answer of /status; null before the first
  models: [], // the names of those that can chat
  error: null, // why the latest refresh failed
};

// name -> `completed` and `total` bytes, `bytesPerSecond`, `cancel`, and `error` once it has failed
export const downloads = new Map();

let picked = ""; // in this tab, where it outranks the model that the server was started with

export async function refreshModels() {
  try {
    const [status, list] = await Promise.all([get("/status"), get("/v1/models")]);
    const models = list.data.filter((model) => !model.only_embeds).map((model) => model.id);
    Object.assign(server, { status, models, error: null });
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    server.error = error;
  }
  redraw();
}

// Undefined if the server has no model.
export function modelOf(chat) {
  const wishes = [chat.record.model, picked, server.status?.default_model, preferences.model];
  return wishes.find((name) => server.models.includes(name)) ?? server.models[0];
}

export const loadedModel = (name) => server.status?.models.find((model) => model.name === name);

export function pickModel(name) {
  picked = openChat().record.model = name;
  prefer({ model: name });
  save(openChat());
  redraw();
}

export async function download(name) {
  if (downloads.has(name) && !downloads.get(name).error) return;
  const controller = new AbortController();
  const progress = { completed: 0, total: 0, bytesPerSecond: 0, cancel: () => controller.abort() };
  downloads.set(name, progress);
  redraw();
  const before = server.models;
  try {
    await pull(name, controller.signal, meter(progress));
    await refreshModels();
    downloads.delete(name);
    // The server may know it by another spelling.
    const ready = server.models.includes(name) ? name : server.models.find((model) => !before.includes(model));
    if (ready && openChat().record.messages.length === 0) pickModel(ready);
    notify(`${ready ?? name} is ready.`);
  } catch (error) {
    if (controller.signal.aborted) {
      downloads.delete(name);
      announce("Download cancelled");
    } else {
      progress.error = error.message;
      if (!document.querySelector("dialog[open]") && before.length > 0) warn(`${name}: ${error.message}`);
    }
  }
  redraw();
}

// The speed counts from the first report, since a resumed download starts with what it already has.
function meter(progress) {
  let first = null;
  return ({ completed = 0, total }) => {
    if (!total) return;
    if (first === null || total !== progress.total) first = { completed, time: performance.now() };
    const seconds = (performance.now() - first.time) / 1000;
    Object.assign(progress, {
      completed,
      total,
      bytesPerSecond: seconds > 1 ? (completed - first.completed) / seconds : 0,
    });
    redrawSoon();
  };
}
