// Asks for replies. One goes on when its chat is no longer the open one.

import { complete } from "./api.js";
import { save } from "./chats.js";
import { modelOf } from "./models.js";
import { announce, clearNews, warn } from "./notices.js";
import { startRecording } from "./recordings.js";
import { redraw, redrawSoon } from "./redraw.js";
import { samplingFields } from "./samplers.js";
import { isToken, tokenFrom } from "./tokens.js";

const TITLE_LENGTH = 60;
const SAVE_MS = 2000;
const BUSY_TRIES = 3;
const TIMINGS = ["cache_n", "prompt_n", "prompt_ms", "predicted_n", "predicted_per_second"];

// The replies since the page was loaded. What an older one left out may fit now, in a larger context.
const recent = new WeakSet();

export function send(chat, text) {
  chat.record.title ||= titleFrom(text);
  replyAfter(chat, [...chat.record.messages, { role: "user", content: text }]);
}

// The messages after it go.
export function resend(chat, index, text) {
  replyAfter(chat, [...chat.record.messages.slice(0, index), { role: "user", content: text }]);
}

export async function regenerate(chat) {
  const { messages } = chat.record;
  const old = messages.at(-1);
  const earlier = messages.slice(0, -1);
  // The same prompt would run out of room again.
  const skipped = old.finish === "context" ? skipMore(earlier, old.skipped ?? 0) : null;
  const reply = await replyAfter(chat, earlier, skipped);
  if (reply.content || reply.reasoning || !old.content) return;
  chat.record.messages = messages;
  save(chat);
  if (reply.error) warn(reply.error);
  redraw();
}

function titleFrom(text) {
  const letters = [
    ...text
      .trim()
      .slice(0, 4 * TITLE_LENGTH)
      .replace(/\s+/g, " "),
  ];
  return letters.slice(0, TITLE_LENGTH).join("") + (letters.length > TITLE_LENGTH ? "…" : "");
}

async function replyAfter(chat, messages, skipped = null) {
  const model = modelOf(chat);
  const previous = messages.findLast((message) => message.role === "assistant" && !message.error);
  skipped ??= (recent.has(previous) && previous.model === model && previous.skipped) || 0;
  // It is stored as stopped, which is true if the tab is closed before it ends.
  const reply = { role: "assistant", content: "", model, finish: "stopped", ...(skipped > 0 && { skipped }) };
  recent.add(reply);
  const controller = new AbortController();
  chat.run = { reply, isServerBusy: false, stop: () => controller.abort() };
  Object.assign(chat.record, { model, updated: Date.now(), messages: [...messages, reply] });
  clearNews();
  save(chat);
  redraw();

  const saver = setInterval(() => save(chat), SAVE_MS);
  try {
    await write(chat, messages, skipped, controller.signal);
    announce(reply.content);
  } catch (error) {
    if (!controller.signal.aborted) Object.assign(reply, { finish: "error", error: explanation(error) });
    announce(reply.error ?? "Stopped");
  }
  clearInterval(saver);
  chat.run = null;
  save(chat);
  redraw();
  return reply;
}

// Tries again when the server is busy, and with fewer of the oldest messages when the context is too small.
async function write(chat, messages, skipped, signal) {
  const { run } = chat;
  const { system } = chat.record;
  const sampling = samplingFields(chat.record);
  for (let refusals = 0; ; ) {
    const request = { ...sampling, model: run.reply.model, messages: prompt(system, messages.slice(skipped)) };
    try {
      return await complete(request, signal, (chunk) => {
        run.isServerBusy = false;
        if (skipped > 0) run.reply.skipped = skipped;
        take(run, chunk, sampling);
        redrawSoon();
      });
    } catch (error) {
      if (error.code === "context_length_exceeded" && skipMore(messages, skipped) > skipped) {
        skipped = skipMore(messages, skipped);
      } else if (error.status === 429 && ++refusals < BUSY_TRIES) {
        run.isServerBusy = true;
        redraw();
        await pause(error.retrySeconds, signal);
      } else {
        throw error;
      }
    }
  }
}

// Skips a third of the questions that are left, and never the last, so that the next few turns reuse the cache.
function skipMore(messages, skipped) {
  const questions = [...messages.keys()].filter((index) => index >= skipped && messages[index].role === "user");
  return questions[Math.ceil(questions.length / 3)] ?? skipped;
}

// Many templates need roles to alternate, so questions on either side of an empty reply become one.
function prompt(system, messages) {
  const turns = system.trim() === "" ? [] : [{ role: "system", content: system }];
  for (const { role, content } of messages) {
    if (content === "") continue;
    if (turns.at(-1)?.role === role) turns.at(-1).content += `\n\n${content}`;
    else turns.push({ role, content });
  }
  return turns;
}

function take(run, { choices, timings }, sampling) {
  const { reply } = run;
  const { delta, logprobs, finish_reason: reason } = choices?.[0] ?? {};
  for (const token of logprobs?.content?.map(tokenFrom).filter(isToken) ?? []) {
    run.tokens ??= startRecording(reply);
    run.tokens.push(token);
  }
  reply.content += delta?.content ?? "";
  if (delta?.reasoning_content) reply.reasoning = (reply.reasoning ?? "") + delta.reasoning_content;
  if (reason) reply.finish = reason === "length" ? "length" : "stop";
  if (!timings) return;
  reply.timings = Object.fromEntries(TIMINGS.map((name) => [name, Number(timings[name]) || 0]));
  if (reply.finish === "length" && reply.timings.predicted_n < (sampling.max_tokens ?? Infinity))
    reply.finish = "context";
}

function explanation(error) {
  if (error.status === 429) return "The server is busy with other requests. Try again in a moment.";
  if (error.code === "context_length_exceeded") return `This message is too long for the model. ${error.message}`;
  return error.message;
}

function pause(seconds, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, seconds * 1000);
    signal.addEventListener("abort", resolve);
  });
}
