// The server's routes. Whatever goes wrong is an ApiError with a message for the user, except an abort.

import { sentence } from "./format.js";
import { askForKey } from "./key_dialog.js";
import { preferences } from "./preferences.js";

const GONE = "The server cannot be reached. Check that caravan serve is still running, then try again.";
const CUT_OFF = "The connection to the server was lost. Check that caravan serve is still running, then try again.";

export class ApiError extends Error {
  constructor(message, { status = 0, code = null, retrySeconds = 0 } = {}) {
    super(message);
    Object.assign(this, { status, code, retrySeconds });
  }
}

// OpenAI's routes give an object, and Ollama's a string.
function serverError(error, details) {
  return new ApiError(sentence(String(error.message ?? error)), { code: error.code, ...details });
}

async function orError(message, work) {
  try {
    return await work();
  } catch (error) {
    throw error.name === "AbortError" ? error : new ApiError(message);
  }
}

async function call(path, body, signal) {
  for (;;) {
    const { key } = preferences;
    const headers = {
      ...(body && { "Content-Type": "application/json" }),
      ...(key && { Authorization: `Bearer ${key}` }),
    };
    const options = { method: body ? "POST" : "GET", body: body && JSON.stringify(body, wellFormed), headers, signal };
    const response = await orError(GONE, () => fetch(path, options));
    if (response.ok) return response;
    const { status } = response;
    const answer = await response.json().catch(() => null);
    if (status !== 401) {
      const retrySeconds = Number(response.headers.get("Retry-After")) || 1;
      throw serverError(answer?.error ?? `the server answered with status ${status}`, { status, retrySeconds });
    }
    if (preferences.key === key && !(await askForKey()))
      throw new ApiError("This server needs its API key.", { status });
  }
}

// Half of a surrogate pair is not valid JSON to the server.
const wellFormed = (_, value) => (typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\uFFFD") : value);

export async function get(path, signal) {
  const response = await call(path, undefined, signal);
  return orError(CUT_OFF, () => response.json());
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await orError(CUT_OFF, () => reader.read());
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

// Hands each JSON line that starts with `prefix` to `receive`. A stream that lacks its last line was cut off.
async function stream(response, prefix, isLast, receive) {
  let isWhole = false;
  for await (const line of linesOf(response)) {
    const text = line.startsWith(prefix) ? line.slice(prefix.length).trim() : "";
    if (text === "" || text === "[DONE]") continue;
    const piece = await orError("The server sent something that is not JSON.", () => JSON.parse(text));
    if (piece.error) throw serverError(piece.error);
    isWhole ||= isLast(piece);
    receive(piece);
  }
  if (!isWhole) throw new ApiError(CUT_OFF);
}

export async function complete(request, signal, receive) {
  const response = await call("/v1/chat/completions", { ...request, stream: true }, signal);
  await stream(response, "data:", (chunk) => chunk.choices?.[0]?.finish_reason, receive);
}

export async function pull(model, signal, receive) {
  await stream(await call("/api/pull", { model }, signal), "", (line) => line.status === "success", receive);
}
