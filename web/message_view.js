// One message of the transcript.

import { save } from "./chats.js";
import { copyButton } from "./clipboard.js";
import { button, byId, h, icon, iconButton } from "./dom.js";
import { count, duration, joined, plural, rate } from "./format.js";
import { markdown } from "./markdown.js";
import { modelOf } from "./models.js";
import { redraw } from "./redraw.js";
import { regenerate, resend } from "./replies.js";
import { uncertaintyButton, uncertaintyView } from "./uncertainty_view.js";

const ENDINGS = {
  stopped: "Stopped.",
  length: "Cut off at the reply limit, which is in the settings.",
  context: "Cut off: the model's context is full. The next reply will leave out the oldest messages.",
};

const rendered = new WeakMap(); // message -> for each of its texts, that text and its elements
let editing = null; // a `chat` and an `index`

export function messageView(chat, message, index) {
  const isUser = message.role === "user";
  const attributes = { key: chat.id, class: isUser ? "question" : "reply", "aria-label": isUser ? "You" : "Reply" };
  if (editing?.chat === chat && editing.index === index) return h("article", attributes, editor(chat, message, index));
  const isRunning = chat.run?.reply === message;
  const parts = isUser ? question(chat, message, index) : reply(chat, message, index, isRunning);
  return h("article", { ...attributes, "aria-busy": isRunning && "true" }, parts);
}

function question(chat, message, index) {
  return [h("p", { class: "bubble", dir: "auto" }, message.content), h("footer", {}, actions(chat, message, index))];
}

function reply(chat, message, index, isRunning) {
  const isEmpty = !message.content && !message.reasoning;
  const canRedo = !chat.run && index === chat.record.messages.length - 1 && index > 0 && modelOf(chat) !== undefined;
  const redo = () => {
    byId("message").focus({ preventScroll: true });
    regenerate(chat);
  };
  const tokens = uncertaintyView(message, isRunning);
  const thoughts = !tokens && message.reasoning && reasoning(message, isRunning && !message.content);
  // Always two elements, so that the footer, which may have the focus, stays in its place.
  const body = [thoughts || h("div", { hidden: true }), tokens ?? prose(message, "content")];
  if (isRunning) return [...body, waiting(isEmpty && chat.run)];
  return [
    ...body,
    message.error && h("div", { class: "failure" }, h("p", {}, message.error), canRedo && button("Try again", redo)),
    Object.hasOwn(ENDINGS, message.finish) && h("p", { class: "ending" }, ENDINGS[message.finish]),
    h(
      "footer",
      {},
      !isEmpty && actions(chat, message, index),
      canRedo && !message.error && iconButton("redo", "Regenerate", redo),
      uncertaintyButton(message),
      !isEmpty && figures(message),
    ),
  ];
}

// Only a text that has changed is parsed again.
function prose(message, field) {
  const known = rendered.get(message) ?? {};
  const text = message[field];
  if (known[field]?.text !== text)
    known[field] = { text, view: h("div", { class: "prose", dir: "auto" }, markdown(text)) };
  rendered.set(message, known);
  return known[field].view;
}

// It folds itself when the answer starts, and otherwise stays as the user left it.
function reasoning(message, isThinking) {
  const summary = h("summary", {}, icon("chevron"), isThinking ? "Reasoning…" : "Reasoning");
  return h("details", { class: "reasoning", open: isThinking }, summary, prose(message, "reasoning"));
}

function waiting(run) {
  const text = run && (run.isServerBusy ? "The server is busy. Trying again shortly…" : "Waiting for the model…");
  return h("p", { class: "waiting" }, h("span", { class: "steps" }, h("i"), h("i"), h("i")), h("span", {}, text));
}

function actions(chat, message, index) {
  const noun = message.role === "user" ? "message" : "reply";
  const edit = () => {
    editing = { chat, index };
    redraw();
    byId("editor").focus();
    byId("editor").setSelectionRange(message.content.length, message.content.length);
  };
  return [copyButton(`Copy ${noun}`, message.content), !chat.run && iconButton("edit", `Edit ${noun}`, edit)];
}

function figures({ model, timings = {} }) {
  const { cache_n: cached = 0, prompt_n: read = 0, prompt_ms: readMs, predicted_n: written } = timings;
  const speed = timings.predicted_per_second;
  const detail =
    readMs > 0 && `Read ${plural(read, "token")} in ${duration(readMs / 1000)}; ${count(cached)} more were cached`;
  const text = joined(model, written > 0 && plural(written, "token"), speed > 0 && `${rate(speed)} tokens/s`);
  return h("span", { class: "figures", title: detail }, text);
}

// A question is asked again; a reply is only changed, for the model to see from then on.
function editor(chat, message, index) {
  const isUser = message.role === "user";
  const later = chat.record.messages.length - index - 1;
  const isBlocked = Boolean(chat.run) || (isUser && modelOf(chat) === undefined);
  const close = () => {
    editing = null;
    redraw();
    byId("message").focus({ preventScroll: true });
  };
  const onsubmit = (event) => {
    event.preventDefault();
    const text = byId("editor").value;
    if (text.trim() === "" || isBlocked) return;
    if (isUser) {
      resend(chat, index, text);
    } else {
      if (text !== message.content) delete message.recording;
      message.content = text;
      save(chat);
    }
    close();
  };
  const onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsubmit(event);
    if (event.key !== "Escape") return;
    event.stopPropagation();
    close();
  };
  const warning = isUser && later > 1 && `Sending replaces the ${later} messages below.`;
  const submit = h("button", { class: "primary", disabled: isBlocked }, isUser ? "Send again" : "Save");
  return h(
    "form",
    { class: "editor", onsubmit, onkeydown },
    h("textarea", { id: "editor", "aria-label": "Edited text", rows: 4, dir: "auto" }, message.content),
    h("div", { class: "buttons" }, h("span", { class: "hint" }, warning), button("Cancel", close), submit),
  );
}
