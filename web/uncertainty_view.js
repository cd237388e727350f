// A reply as its tokens, coloured by entropy, above their plot. Pointing at a token in either marks it in both.

import { byId, h, iconButton } from "./dom.js";
import { tokensOf } from "./recordings.js";
import { redraw } from "./redraw.js";
import { boxOf, pick, pickedIn } from "./token_card.js";
import { extendClusters, levelOf, LEVELS } from "./tokens.js";
import { Plot } from "./uncertainty_plot.js";

// Laying out a view takes time in proportion to its tokens, on cores that the model may need. So a long one that is
// still arriving waits until it has grown by this factor.
const GROWTH = 1.004;

const views = new WeakMap(); // tokens -> View
const newReplies = new WeakSet(); // those written since the page was loaded
let viewCount = 0;
let showsNewReplies = true; // as the user last chose

const KEY = h(
  "figcaption",
  {},
  h("span", {}, "Entropy"),
  [0, ...LEVELS].map((start, level) =>
    h("span", { class: `token level-${level}` }, level < LEVELS.length ? `${start}–${LEVELS[level]}` : `${start}+`),
  ),
);

function viewOf(reply) {
  const tokens = tokensOf(reply);
  if (tokens.length === 0) return null;
  if (!views.has(tokens)) views.set(tokens, new View(tokens, newReplies.has(reply) && showsNewReplies));
  return views.get(tokens);
}

// Nothing if the reply is to be shown as text.
export function uncertaintyView(reply, isRunning) {
  if (isRunning) newReplies.add(reply);
  const view = viewOf(reply);
  return view?.isShown ? view.draw(isRunning) : null;
}

export function uncertaintyButton(reply) {
  const view = viewOf(reply);
  const toggle = () => {
    showsNewReplies = view.isShown = !view.isShown;
    redraw();
  };
  return view && iconButton("dots", "Show uncertainty", toggle, { "aria-pressed": String(view.isShown) });
}

class View {
  id = `tokens-${++viewCount}`;
  clusters = [];
  spans = new WeakMap(); // cluster -> its description, while it is neither picked nor the last
  drawn = {}; // the latest description, and what it was made from
  cursor = 0; // the token that the keyboard goes on from

  constructor(tokens, isShown) {
    Object.assign(this, { tokens, isShown, plot: new Plot(tokens) });
  }

  draw(isRunning) {
    const picked = pickedIn(this.tokens);
    const { drawn } = this;
    const hasGrown = this.tokens.length > drawn.count * GROWTH;
    if (drawn.picked !== picked || drawn.isRunning !== isRunning || hasGrown)
      this.drawn = { picked, isRunning, count: this.tokens.length, view: this.#describe(picked, isRunning) };
    return this.drawn.view;
  }

  #describe(picked, isRunning) {
    extendClusters(this.clusters, this.tokens);
    const spans = this.clusters.map((cluster, i) => {
      const isPicked = cluster.start <= picked?.index && picked.index < cluster.end;
      const isGrowing = isRunning && i === this.clusters.length - 1;
      if (isPicked || isGrowing) return this.#span(cluster, isPicked, isGrowing);
      if (!this.spans.has(cluster)) this.spans.set(cluster, this.#span(cluster));
      return this.spans.get(cluster);
    });
    const list = {
      id: this.id,
      class: "tokens",
      dir: "auto",
      tabindex: 0,
      role: "listbox",
      "aria-label": "Tokens",
      "aria-orientation": "horizontal",
      "aria-activedescendant": picked && this.#spanId(this.#clusterOf(picked.index)),
      onfocus: ({ target }) => target.matches(":focus-visible") && this.#goTo(this.cursor),
      onblur: () => queueMicrotask(this.#leave), // it also comes in the middle of a redraw that removes the list
      onkeydown: this.#onkeydown,
      ...this.#pointing(this.#pointAtText),
    };
    const ring = picked && { id: `${this.id}-ring`, token: this.tokens[picked.index] };
    const plot = this.plot.view(this.#pointing(this.#pointAtPlot), ring);
    return h("div", { key: this.id, class: "uncertainty" }, h("div", list, spans), h("figure", {}, KEY, plot));
  }

  #spanId = ({ start }) => `${this.id}-${start}`;
  #clusterOf = (index) => this.clusters.find(({ end }) => index < end);

  // The token that a cluster is coloured by.
  #leastSure({ start, end }) {
    const entropies = this.tokens.slice(start, end).map((token) => token.entropy);
    return start + entropies.indexOf(entropies.reduce((a, b) => Math.max(a, b)));
  }

  #span(cluster, isPicked = false, isGrowing = false) {
    const attributes = {
      id: this.#spanId(cluster),
      class: `token level-${levelOf(this.tokens[this.#leastSure(cluster)])}`,
      role: "option",
      "aria-label": cluster.text.trim() === "" && "White space",
      "aria-selected": isPicked && "true",
      "aria-describedby": isPicked && "token-card",
      "data-start": cluster.start,
    };
    // The rest of a character may be on its way.
    const text = isGrowing ? cluster.text.replace(/\uFFFD$/, "") : cluster.text;
    // A line break has no width, so it gets a sign to colour.
    const parts = text.split(/(\r?\n)/).map((part, i) => (i % 2 ? h("span", { class: "break" }, part) : part));
    return h("span", attributes, parts);
  }

  #pick(index, anchor) {
    const cluster = this.#clusterOf(index);
    this.cursor = index;
    pick({ tokens: this.tokens, index, cluster, anchor: anchor ?? this.#spanId(cluster) });
  }

  #leave = () => pickedIn(this.tokens) && pick(null);

  // A finger picks by tapping, and its pick stays when it lifts.
  #pointing(point) {
    const hovering = (handle) => (event) => void (event.pointerType !== "touch" && handle(event));
    return { onclick: point, onpointermove: hovering(point), onpointerleave: hovering(this.#leave) };
  }

  // The card stays while a mouse crosses the gap between two lines.
  #pointAtText = ({ target, type }) => {
    const start = target.closest(".token")?.dataset.start;
    if (start) this.#pick(this.#leastSure(this.#clusterOf(Number(start))));
    else if (type === "click") this.#leave();
  };

  #pointAtPlot = (event) => {
    const index = this.plot.nearest(event);
    if (index >= 0) this.#pick(index, `${this.id}-ring`);
    else this.#leave();
  };

  #goTo(wanted) {
    const index = Math.min(Math.max(wanted, 0), this.clusters.at(-1).end - 1);
    byId(this.#spanId(this.#clusterOf(index))).scrollIntoView({ block: "nearest" });
    this.#pick(index);
  }

  // The nearest token above or below the cursor; `way` is -1 or 1.
  #onNextLine(way) {
    const cluster = this.#clusterOf(this.cursor);
    const from = boxOf(this.#spanId(cluster));
    let best = { index: this.cursor, distance: Infinity };
    for (let i = this.clusters.indexOf(cluster) + way; this.clusters[i]; i += way) {
      const { top, left } = boxOf(this.#spanId(this.clusters[i]));
      if (Math.abs(top - from.top) < from.height / 2) continue;
      if (Math.abs(top - best.top) > from.height / 2) break;
      const distance = Math.abs(left - from.left);
      if (distance < best.distance) best = { index: this.clusters[i].start, distance, top };
    }
    return best.index;
  }

  #onkeydown = (event) => {
    const right = event.currentTarget.matches(":dir(rtl)") ? -1 : 1;
    const move = {
      ArrowLeft: () => this.cursor - right,
      ArrowRight: () => this.cursor + right,
      ArrowUp: () => this.#onNextLine(-1),
      ArrowDown: () => this.#onNextLine(1),
      Home: () => 0,
      End: () => Infinity,
    }[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.#goTo(move());
  };
}
