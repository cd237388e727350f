// The card beside the token that is pointed at: how unsure the model was, and what else it might have written.

import { byId, h, patch } from "./dom.js";
import { addView, redraw } from "./redraw.js";
import { spelled } from "./tokens.js";

const GAP = 8;
const card = byId("token-card");
// The `index` of one of `tokens`, its `cluster`, and the id of the `anchor`, the element that the card stands beside.
let picked = null;

export const pickedIn = (tokens) => (picked?.tokens === tokens ? picked : null);

// Null puts the card away.
export function pick(next) {
  if (["tokens", "index", "anchor"].every((name) => next?.[name] === picked?.[name])) return;
  picked = next;
  redraw();
}

// A token that starts a line has left its space on the line before, so the widest of its boxes is the one that counts.
export const boxOf = (id) => [...byId(id).getClientRects()].reduce((a, b) => (b.width > a.width ? b : a));

function chance(probability) {
  if (probability < 0.0005) return "<0.1%";
  return probability >= 0.9995 ? ">99.9%" : `${(100 * probability).toFixed(1)}%`;
}

function row(choice, isWritten) {
  const probability = Math.exp(choice.logprob);
  return h(
    "li",
    { "aria-current": isWritten && "true" },
    h("code", {}, h("bdi", {}, spelled(choice))),
    h("span", { class: "bar" }, h("i", { style: { width: `${100 * probability}%` } })),
    h("span", {}, chance(probability)),
  );
}

function contents({ tokens, index, cluster: { start, end, text } }) {
  const token = tokens[index];
  const { entropy, varentropy, regime, alternatives } = token;
  const rank = alternatives.findIndex(({ bytes }) => String(bytes) === String(token.bytes));
  const figure = (name, value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return [
    end - start > 1 &&
      h("p", { class: "hint" }, `Token ${index - start + 1} of ${end - start} in `, h("bdi", {}, text)),
    h(
      "ol",
      {},
      alternatives.map((choice, i) => row(choice, i === rank)),
      rank < 0 && row(token, true),
    ),
    h(
      "dl",
      {},
      figure("Entropy", `${entropy.toFixed(2)} bits`),
      figure("Varentropy", `${varentropy.toFixed(2)} bits²`),
      regime && figure("Regime", String(regime)),
    ),
  ];
}

function draw() {
  if (picked && !byId(picked.anchor)) picked = null;
  patch(card, picked && contents(picked));
  place();
}

// Below the token, unless there is room only above it.
function place() {
  const anchor = picked && boxOf(picked.anchor);
  const room = picked && byId("scroller").getBoundingClientRect();
  card.hidden = !picked || anchor.bottom < room.top || anchor.top > room.bottom;
  if (card.hidden) return;
  const { width, height } = card.getBoundingClientRect();
  const isBelow = anchor.bottom + GAP + height <= room.bottom || anchor.top - GAP - height < room.top;
  const left = Math.min(anchor.left + (anchor.width - width) / 2, room.right - GAP - width);
  card.style.left = `${Math.max(left, room.left + GAP)}px`;
  card.style.top = `${isBelow ? anchor.bottom + GAP : anchor.top - GAP - height}px`;
}

// After the transcript, which holds the anchors.
export function startTokenCard() {
  addView(draw);
  byId("scroller").addEventListener("scroll", place);
  addEventListener("resize", place);
  addEventListener("click", ({ target }) => target.closest(".tokens, .plot") || pick(null));
  const escape = (event) => {
    if (event.key !== "Escape" || card.hidden) return;
    event.stopPropagation();
    pick(null);
  };
  addEventListener("keydown", escape, { capture: true });
}
