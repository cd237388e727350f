// Entropy against varentropy, with a dot for each token. Both scales are square roots, or the regimes that end at 0.1
// would be thinner than a line. Places are percentages, so the plot fits any width and its text keeps its size.

import { h } from "./dom.js";
import { levelOf } from "./tokens.js";

const ENTROPY_TICKS = [0, 0.1, 1, 3, 5, 10, 15];
const VARENTROPY_TICKS = [0, 0.1, 1, 5, 10, 20, 40, 80];
const REACH = 24; // pixels from the pointer to a dot
// The sampler's default thresholds. A label is set off from a point, [entropy, varentropy], by some pixels.
const REGIMES = [
  { name: "confident", x: [0, 0.1], y: [0, 0.1], at: [0.1, 0], dx: 5, dy: -3 },
  { name: "pause", x: [3, Infinity], y: [0, 0.1], at: [Infinity, 0], dx: -6, dy: -3 },
  { name: "fork", x: [0, 5], y: [5, Infinity], at: [0, Infinity], dx: 6, dy: 15 },
  { name: "lost", x: [5, Infinity], y: [5, Infinity], at: [Infinity, Infinity], dx: -6, dy: 15 },
  { name: "adaptive", at: [Infinity, 1], dx: -6, dy: 0 },
];

const share = (value, most) => 100 * Math.sqrt(Math.min(Math.max(value / most, 0), 1));

export class Plot {
  most = { entropy: 10, varentropy: 25 }; // the ends of the axes
  dots = [];
  counts = new Map(); // regime -> tokens

  constructor(tokens) {
    this.tokens = tokens;
  }

  x = (entropy) => share(entropy, this.most.entropy);
  y = (varentropy) => 100 - share(varentropy, this.most.varentropy);
  centre = ({ entropy, varentropy }) => ({ cx: `${this.x(entropy)}%`, cy: `${this.y(varentropy)}%` });

  // The index of the token whose dot is nearest to a pointer, or -1.
  nearest({ clientX, clientY, currentTarget }) {
    const { left, top, width, height } = currentTarget.querySelector(".field-of-dots").getBoundingClientRect();
    const drawn = this.tokens.slice(0, this.dots.length);
    const distances = drawn.map(({ entropy, varentropy }) =>
      Math.hypot(left + (width * this.x(entropy)) / 100 - clientX, top + (height * this.y(varentropy)) / 100 - clientY),
    );
    return distances.indexOf(distances.reduce((a, b) => Math.min(a, b), REACH));
  }

  // `ring` is the `id` and the `token` of the mark on the picked dot, if there is one.
  view(handlers, ring) {
    this.#extend();
    const drawing = h(
      "svg",
      { role: "img", "aria-label": "Plot of each token's entropy and varentropy" },
      h("rect", { class: "field-of-dots", width: "100%", height: "100%" }),
      h("g", {}, REGIMES.filter(({ x }) => x).map(this.#area)),
      h("g", {}, this.#axes()),
      h("g", { class: "dots" }, this.dots),
      h("g", { class: "names" }, REGIMES.map(this.#name)),
      ring && h("circle", { id: ring.id, class: "ring", r: 7, ...this.centre(ring.token) }),
    );
    return h("div", { class: "plot", ...handlers }, drawing);
  }

  // Old dots are described again only when an axis has to grow.
  #extend() {
    for (const token of this.tokens.slice(this.dots.length)) {
      this.counts.set(token.regime, (this.counts.get(token.regime) ?? 0) + 1);
      for (const name of Object.keys(this.most)) {
        if (token[name] <= this.most[name]) continue;
        this.most[name] = Math.ceil(token[name] * 1.1);
        this.dots = [];
      }
    }
    for (const token of this.tokens.slice(this.dots.length)) {
      this.dots.push(h("circle", { class: `level-${levelOf(token)}`, r: 3.5, ...this.centre(token) }));
    }
  }

  #area = ({ name, x, y }) => {
    const [left, right, bottom, top] = [...x.map(this.x), ...y.map(this.y)];
    const size = { width: `${right - left}%`, height: `${bottom - top}%` };
    return h("rect", { class: `regime ${name}`, x: `${left}%`, y: `${top}%`, ...size });
  };

  #name = ({ name, at: [entropy, varentropy], dx, dy }) => {
    const place = { x: `${this.x(entropy)}%`, y: `${this.y(varentropy)}%`, dx, dy, "text-anchor": dx < 0 && "end" };
    return h("text", place, name, this.counts.has(name) && ` · ${this.counts.get(name)}`);
  };

  #axes() {
    const label = (text, place) => h("text", { "text-anchor": "middle", ...place }, String(text));
    const across = ENTROPY_TICKS.filter((tick) => tick <= this.most.entropy).flatMap((tick) => {
      const x = `${this.x(tick)}%`;
      return [h("line", { x1: x, x2: x, y2: "100%" }), label(tick, { x, y: "100%", dy: 16 })];
    });
    const up = VARENTROPY_TICKS.filter((tick) => tick <= this.most.varentropy).flatMap((tick) => {
      const y = `${this.y(tick)}%`;
      return [h("line", { y1: y, y2: y, x2: "100%" }), label(tick, { y, dx: -7, dy: 4, "text-anchor": "end" })];
    });
    const titles = [
      label("Entropy, in bits", { x: "50%", y: "100%", dy: 33 }),
      label("Varentropy, in bits²", { class: "upright", y: "50%", x: -34 }),
    ];
    return [...across, ...up, ...titles];
  }
}
