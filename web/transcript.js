// The open chat, which follows a growing reply until the user scrolls up.

import { openChat } from "./chats.js";
import { byId, h, patch } from "./dom.js";
import { messageView } from "./message_view.js";
import { addView } from "./redraw.js";
import { welcome } from "./welcome.js";

const scroller = byId("scroller");
let shown = null;
let shownRun = null;
let isFollowing = true;
let lastTop = 0;

function draw() {
  const chat = openChat();
  const { messages, title } = chat.record;
  if (chat !== shown || (chat.run && chat.run !== shownRun)) isFollowing = true;
  else noteScrolling();
  shown = chat;
  shownRun = chat.run;

  const skipped = messages.findLast((message) => message.role === "assistant" && !message.error)?.skipped;
  const cut = h("p", { class: "cut" }, "The context is full, so the model no longer sees the messages above");
  const views = messages.map((message, index) => [
    index > 0 && index === skipped && cut,
    messageView(chat, message, index),
  ]);
  patch(byId("transcript"), messages.length > 0 ? views : welcome());
  document.title = title ? `${title} – Caravan` : "Caravan";
  if (isFollowing && messages.length > 0) scroller.scrollTop = scroller.scrollHeight;
  noteScrolling();
}

function noteScrolling() {
  const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  if (below < 8) isFollowing = true;
  else if (scroller.scrollTop < lastTop) isFollowing = false;
  lastTop = scroller.scrollTop;
  byId("to-latest").hidden = isFollowing || below < 100 || shown.record.messages.length === 0;
}

export function startTranscript() {
  addView(draw);
  scroller.onscroll = noteScrolling;
  byId("to-latest").onclick = () => {
    scroller.scrollTop = scroller.scrollHeight;
    scroller.focus();
  };
}
