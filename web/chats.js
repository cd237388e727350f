// The saved chats and the open one, whose id is the address's fragment. Each has a key of its own in the storage, so
// tabs meet only when both change the same chat.

import { clearNews, notify, warn } from "./notices.js";
import { preferences } from "./preferences.js";
import { keepRecordings } from "./recordings.js";
import { redraw, redrawSoon } from "./redraw.js";
import { isNumbers, isObject, isText, randomId, Slot, storedKeys } from "./storage.js";

const PREFIX = "caravan.chat.";
const SAVE_FAILURES = {
  full: "The browser's storage is full, so this chat is not saved. Export it, or delete others to make room.",
  blocked: "This browser does not allow the page to store anything, so this chat is not saved. Export it to keep it.",
};

// A chat has an `id`, a `slot` and the `record` that is stored, which is null if it is unreadable. `isUnsaved` says
// that this tab holds more than the storage, and `run` is set while a reply is being written.
const chats = new Map();
let opened = null;

export const openChat = () => opened;
export const listedChats = () =>
  [...chats.values()].sort((a, b) => (b.record?.updated ?? 0) - (a.record?.updated ?? 0));

function isMessage(message) {
  if (!isObject(message) || !["user", "assistant"].includes(message.role) || !isText(message.content)) return false;
  const { reasoning = "", model = "", finish = "", error = "", skipped = 0, timings = {} } = message;
  return [reasoning, model, finish, error].every(isText) && Number.isInteger(skipped) && isNumbers(timings);
}

function isSound({ title, updated, model, system, sampling, messages }) {
  const hasSettings = [title, model, system].every(isText) && Number.isFinite(updated) && isNumbers(sampling);
  return hasSettings && Array.isArray(messages) && messages.every(isMessage);
}

const place = (id) => ({ id, slot: new Slot(PREFIX + id, isSound) });
const newPlace = () => place(randomId());

// It is neither listed nor stored until it has a message.
function blankChat() {
  const { system, sampler, sampling, uncertainty } = preferences;
  const settings = { model: "", system, sampler, sampling, uncertainty };
  return { ...newPlace(), record: { title: "", updated: 0, ...settings, messages: [] } };
}

function load(id) {
  const chat = chats.get(id) ?? place(id);
  if (chat.run || chat.isUnsaved) return;
  chat.record = chat.slot.read();
  if (chat.slot.text === null) chats.delete(id);
  else chats.set(id, chat);
  if (chat === opened && !chat.record) opened = blankChat();
}

const addressOf = (chat) => (chats.has(chat.id) ? `#${chat.id}` : location.pathname);

// A reply's recording is stored once, when it has ended.
function saveRecordings() {
  const ended = ({ record, run }) => record?.messages.filter((message) => message !== run?.reply) ?? [];
  keepRecordings(listedChats().flatMap(ended));
}

export function save(chat) {
  if (chat.isDeleted || chat.record.messages.length === 0) return;
  let outcome = chat.slot.write(chat.record);
  if (outcome === "changed") {
    const { id } = chat;
    chats.delete(id);
    load(id);
    Object.assign(chat, newPlace());
    if (chats.has(id)) {
      chat.record.title += " (copy)";
      notify("Another tab changed this chat too, so this version is kept as a copy.");
    }
    outcome = chat.slot.write(chat.record);
  }
  if (outcome !== "saved" && !chat.isUnsaved) warn(SAVE_FAILURES[outcome]);
  chat.isUnsaved = outcome !== "saved";
  chats.set(chat.id, chat);
  if (!chat.run) saveRecordings();
  if (chat === opened && location.hash !== addressOf(chat)) history.replaceState(null, "", addressOf(chat));
}

export function remove(chat) {
  chat.isDeleted = true;
  chat.run?.stop();
  chats.delete(chat.id);
  const putBack = chat.slot.remove();
  for (const other of listedChats()) if (other.isUnsaved) save(other);
  saveRecordings();
  if (chat === opened) show(null);
  const undo = () => {
    if (chat.record) {
      chat.isDeleted = chat.isUnsaved = false;
      chat.slot.read();
      if (chat.slot.text !== null) Object.assign(chat, newPlace());
      save(chat);
    } else if (putBack()) {
      load(chat.id);
    } else {
      warn("The browser's storage is full. Delete another chat, and try again.", { label: "Try again", run: undo });
    }
    redraw();
  };
  notify(`Deleted “${chat.record?.title ?? "Unreadable chat"}”.`, { label: "Undo", run: undo });
  redraw();
}

// Null starts a new chat.
export function show(chat) {
  opened = chat ?? blankChat();
  if (location.hash.slice(1) !== (chat?.id ?? "")) history.pushState(null, "", addressOf(opened));
  clearNews();
  redraw();
}

function followAddress() {
  const chat = chats.get(location.hash.slice(1));
  opened = chat?.record ? chat : blankChat();
}

export function startChats() {
  const loadKey = (key) => key.startsWith(PREFIX) && load(key.slice(PREFIX.length));
  storedKeys().forEach(loadKey);
  followAddress();
  addEventListener("popstate", () => {
    followAddress();
    redraw();
  });
  addEventListener("storage", ({ key }) => {
    if (key === null) [...chats.keys()].forEach(load);
    else loadKey(key);
    redrawSoon();
  });
  addEventListener("pagehide", () => listedChats().forEach((chat) => chat.run && save(chat)));
  addEventListener("beforeunload", (event) => listedChats().some((chat) => chat.isUnsaved) && event.preventDefault());
}
