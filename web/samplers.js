// The samplers that a chat can have, and what they add to its requests.

const ALTERNATIVES = 5;
// Only shown. The server applies its own to the fields that a request leaves out.
const ENTROPY_BASE = { temperature: 0.666, top_p: 0.9, top_k: 27, min_p: 0.03 };

export const SAMPLERS = {
  standard: { label: "Standard", hint: "Draws every token with the settings below." },
  entropy: {
    label: "Entropy",
    hint: "Starts from the settings below, and adapts them to how unsure the model is of each token.",
    base: ENTROPY_BASE,
    fields: { sampler: "entropy" },
  },
  branching: {
    label: "Entropy with branching",
    hint: "As Entropy, but at a fork it tries three continuations and keeps the likeliest. Slower.",
    base: ENTROPY_BASE,
    fields: { sampler: "entropy", entropy: { branches: 3 } },
  },
};

// These take a chat's record. Older ones have neither `sampler` nor `uncertainty`.
export const samplerOf = ({ sampler }) => Object.keys(SAMPLERS).find((name) => name === sampler) ?? "standard";
export const isRecorded = (record) => Boolean(record.uncertainty ?? samplerOf(record) !== "standard");

export function samplingFields(record) {
  const scores = isRecorded(record) && { logprobs: true, top_logprobs: ALTERNATIVES };
  return { ...record.sampling, ...SAMPLERS[samplerOf(record)].fields, ...scores };
}
