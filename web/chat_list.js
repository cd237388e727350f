// The saved chats, and the dialog that renames, exports and deletes one.

import { listedChats, openChat, remove, save, show } from "./chats.js";
import { focusComposer } from "./composer.js";
import { byId, h, iconButton, patch } from "./dom.js";
import { exportJson, exportMarkdown } from "./export.js";
import { closeDrawers } from "./panels.js";
import { addView, redraw } from "./redraw.js";

const PROBLEMS = {
  newer: "This chat was saved by a newer version of Caravan. It is left as it is.",
  damaged: "This chat's saved data is damaged. It is left as it is, and can be exported.",
};

function draw() {
  const chats = listedChats();
  const list = h("ul", {}, chats.map(row));
  patch(byId("chat-list"), chats.length > 0 ? list : h("p", { class: "hint" }, "Your chats will be listed here."));
}

function row(chat) {
  const title = chat.record?.title ?? (chat.slot.problem === "newer" ? "From a newer version" : "Damaged chat");
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (chat.record) open(chat);
    else manage(chat);
  };
  const link = { href: `#${chat.id}`, onclick, title, "aria-current": chat === openChat() && "page", dir: "auto" };
  const state = chat.isUnsaved ? "Not saved" : chat.run && chat !== openChat() && "Writing";
  return h(
    "li",
    { key: chat.id, class: !chat.record && "unreadable" },
    h("a", link, title),
    h("span", { class: "tag", hidden: !state }, state),
    iconButton("more", `Options for ${title}`, () => manage(chat)),
  );
}

function open(chat) {
  closeDrawers();
  show(chat);
  focusComposer();
}

function manage(chat) {
  const dialog = byId("chat-dialog");
  const name = byId("chat-name");
  name.value = chat.record?.title ?? "";
  byId("chat-form").hidden = byId("export-markdown").hidden = !chat.record;
  byId("chat-problem").textContent = PROBLEMS[chat.slot.problem] ?? "";
  byId("chat-form").onsubmit = () => {
    if (!chat.record) return;
    chat.record.title = name.value.trim() || chat.record.title;
    save(chat);
    redraw();
  };
  byId("export-markdown").onclick = () => exportMarkdown(chat);
  byId("export-json").onclick = () => exportJson(chat);
  byId("delete-chat").onclick = () => {
    dialog.close();
    closeDrawers();
    remove(chat);
    document.querySelector(".notice.news button").focus();
  };
  dialog.showModal();
  name.select();
}

export function startChatList() {
  addView(draw);
  byId("new-chat").onclick = byId("new-chat-short").onclick = () => open(null);
}
