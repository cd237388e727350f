// The tokens of replies whose uncertainty was recorded. They are many times the size of the text, so they are in
// IndexedDB, whose room is not taken from the chats'. A reply holds only their key, as `recording`.

import { notify } from "./notices.js";
import { redrawSoon } from "./redraw.js";
import { isText, randomId } from "./storage.js";
import { isToken } from "./tokens.js";

const VERSION = 1;
const STORE = "recordings";
const MOST_KEPT = 200;

const known = new Map(); // key -> tokens; also those of deleted chats, for undo
const sought = new WeakSet(); // replies; another tab's is a new object each time that it is saved
let database = null; // a promise
let hasFailed = false;

// Returns the list to add the reply's tokens to. Keys sort by age.
export function startRecording(reply) {
  reply.recording = `${Date.now()}-${randomId()}`;
  known.set(reply.recording, []);
  return known.get(reply.recording);
}

// Empty if the reply has none, and until they have been read.
export function tokensOf(reply) {
  const key = reply.recording;
  if (isText(key) && !known.has(key) && !sought.has(reply)) {
    sought.add(reply);
    inStore("readonly", (store) => read(store, key)).then(redrawSoon, () => {});
  }
  return known.get(key) ?? [];
}

// Makes the store hold the newest recordings of `replies`, and no others.
export async function keepRecordings(replies) {
  const keys = replies.map((reply) => reply.recording).filter(isText);
  const wanted = new Set(keys.sort().slice(-MOST_KEPT));
  const update = (store, stored) => {
    for (const key of stored.filter((key) => !wanted.has(key))) {
      read(store, key);
      store.delete(key);
    }
    for (const key of wanted) if (known.has(key) && !stored.includes(key)) store.put(known.get(key), key);
  };
  try {
    await inStore("readwrite", (store) => {
      store.getAllKeys().onsuccess = ({ target }) => update(store, target.result);
    });
  } catch {
    if (hasFailed || !keys.some((key) => known.has(key))) return;
    hasFailed = true;
    notify("This browser could not store the recorded uncertainty, so it lasts only until the page is closed.");
  }
}

function read(store, key) {
  store.get(key).onsuccess = ({ target: { result } }) => {
    if (!known.has(key) && Array.isArray(result) && result.every(isToken)) known.set(key, result);
  };
}

// A database of a newer version does not open, and so is left as it is.
function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("caravan", VERSION);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    request.onerror = reject;
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close();
      resolve(request.result);
    };
  });
}

async function inStore(mode, use) {
  database ??= openDatabase();
  const transaction = (await database).transaction(STORE, mode);
  use(transaction.objectStore(STORE));
  await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
}
