// The box to type in. Its one button sends, or stops the reply that is being written.

import { openChat } from "./chats.js";
import { byId, icon, patch } from "./dom.js";
import { modelOf, server } from "./models.js";
import { addView } from "./redraw.js";
import { send } from "./replies.js";

const field = byId("message");
const action = byId("send");
// A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
const isTouched = matchMedia("(pointer: coarse)");
const drafts = new Map(); // what was left in the box for other chats
let shown = null;

// All new chats share a draft, since one cannot be returned to.
const draftKey = (chat) => (chat.record?.messages.length === 0 ? "new" : chat);
const canSend = (chat) => !chat.run && field.value.trim() !== "" && modelOf(chat) !== undefined;

function draw() {
  const chat = openChat();
  if (shown && chat !== shown) {
    drafts.set(draftKey(shown), field.value);
    field.value = drafts.get(draftKey(chat)) ?? "";
    drafts.delete(draftKey(chat));
    fitField();
  }
  shown = chat;
  field.placeholder = server.status && modelOf(chat) === undefined ? "Choose a model first" : "Write a message";
  action.title = chat.run ? "Stop (Esc)" : "Send";
  action.setAttribute("aria-label", chat.run ? "Stop" : "Send");
  action.setAttribute("aria-disabled", !chat.run && !canSend(chat));
  patch(action, icon(chat.run ? "stop" : "send"));
}

function fitField() {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

function submit() {
  if (!canSend(openChat())) return;
  const text = field.value;
  field.value = "";
  fitField();
  send(openChat(), text);
}

export function focusComposer() {
  if (!isTouched.matches) field.focus();
}

export function startComposer() {
  addView(draw);
  field.oninput = () => {
    fitField();
    draw();
  };
  field.onkeydown = (event) => {
    const wantsLine = event.shiftKey || (isTouched.matches && !event.ctrlKey && !event.metaKey);
    // Safari ends a composition before its Enter arrives, and leaves only the key code to tell.
    if (event.key !== "Enter" || wantsLine || event.isComposing || event.keyCode === 229) return;
    event.preventDefault();
    submit();
  };
  action.onclick = () => {
    if (openChat().run) openChat().run.stop();
    else submit();
    focusComposer();
  };
}
