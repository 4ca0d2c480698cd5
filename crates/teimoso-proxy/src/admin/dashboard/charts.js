// Elements, numbers and charts. Text only ever becomes text nodes.

/** The bars that fill a chart. */
const SLOTS = 60;

/**
 * @typedef {"good" | "info" | "warn" | "bad" | "doubt" | "idle"} Tone
 * @typedef {{name: string, tone: Tone, values: (number | null)[], stroke?: "dashed" | "dots"}} Series
 * @typedef {object} Chart
 * @property {string} title
 * @property {"bars" | "lines"} shape Bars are stacked; lines are on a logarithmic scale.
 * @property {Series[]} series Oldest first, ending now.
 * @property {(value: number) => string} show
 * @property {number} minutes
 */

/**
 * @param {string} tag
 * @param {{class?: string, tone?: Tone, title?: string, style?: Record<string, string>}} options
 * @param {(Node | string)[]} children
 */
export function el(tag, options, ...children) {
  const node = document.createElement(tag);
  if (options.class) node.className = options.class;
  if (options.tone) node.dataset.tone = options.tone;
  if (options.title) node.title = options.title;
  Object.assign(node.style, options.style);
  node.append(...children);
  return node;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const amount = (value) => compact.format(value < 100 ? Number(value.toFixed(value < 1 ? 2 : 1)) : value);

/** @param {number} value */
export const count = (value) => (value < 1e6 ? value.toLocaleString("en") : compact.format(value));

/** @param {number} ms */
export const millis = (ms) => (ms < 999.5 ? `${amount(ms < 10 ? ms : Math.round(ms))} ms` : `${amount(ms / 1000)} s`);

/** @param {number} seconds */
export function span(seconds) {
  const whole = Math.floor(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min${whole % 60 ? ` ${whole % 60} s` : ""}`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

/**
 * @param {string} outline
 * @param {string} kind
 * @param {Tone} tone
 */
function path(outline, kind, tone) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", "path");
  node.setAttribute("d", outline);
  node.setAttribute("class", kind);
  node.dataset.tone = tone;
  return node;
}

/**
 * @typedef {{ticks: number[], y: (value: number) => number}} Scale Its y runs from 0 at the top to 100.
 * @param {Chart} chart
 * @returns {Scale}
 */
function linear({ series }) {
  const totals = series[0].values.map((_, at) => series.reduce((sum, one) => sum + (one.values[at] ?? 0), 0));
  const most = Math.max(1, ...totals);
  const unit = 10 ** Math.floor(Math.log10(most));
  const top = unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= most) ?? 10);
  return { ticks: [0, top / 2, top], y: (value) => 100 - (100 * value) / top };
}

/**
 * @param {Chart} chart
 * @returns {Scale}
 */
function logarithmic({ series }) {
  const power = (/** @type {number} */ value) => Math.log10(Math.max(value, 0.1));
  const powers = series.flatMap((one) => one.values.flatMap((value) => (value === null ? [] : [power(value)])));
  const low = powers.length ? Math.floor(Math.min(...powers)) : 1;
  const high = Math.max(low + 1, Math.ceil(Math.max(...powers)));
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  return { ticks, y: (value) => 100 - (100 * (power(value) - low)) / (high - low) };
}

/**
 * @param {Chart} chart
 * @param {Scale} scale
 * @param {number} first The slot of the oldest value.
 */
function marks({ shape, series }, { y }, first) {
  const stacked = new Array(SLOTS).fill(0);
  return series.map(({ values, tone, stroke }) => {
    const steps = values.map((value, at) => {
      if (value === null) return "";
      if (shape === "lines") {
        const joined = stroke !== "dots" && (values[at - 1] ?? null) !== null;
        return `${joined ? "L" : "M"}${first + at + 0.5} ${y(value)}h0.001`;
      }
      const base = stacked[at];
      stacked[at] += value;
      return value ? `M${first + at + 0.12} ${y(base)}V${Math.min(y(stacked[at]), y(base) - 1)}h0.76V${y(base)}z` : "";
    });
    return path(steps.join(""), shape === "bars" ? "bars" : `line ${stroke ?? ""}`, tone);
  });
}

/** @type {WeakMap<HTMLElement, number>} Where the pointer is, so that a redraw keeps its tip. */
const pointers = new WeakMap();

/**
 * @param {HTMLElement} figure
 * @param {Chart} chart
 */
export function draw(figure, chart) {
  const { series, show, minutes } = chart;
  const scale = chart.shape === "bars" ? linear(chart) : logarithmic(chart);
  const first = SLOTS - series[0].values.length;
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const cursor = path("", "cursor", "idle");
  svg.setAttribute("viewBox", `0 0 ${SLOTS} 100`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(...marks(chart, scale, first), cursor);

  const rules = scale.ticks.map((tick) => {
    const rule = el("div", { class: "rule", style: { top: `${scale.y(tick)}%` } });
    rule.dataset.label = show(tick);
    return rule;
  });
  const tip = el("div", { class: "tip legend" });
  const plot = el("div", { class: "plot" }, ...rules, svg, tip);
  const legend = series.map(({ name, tone }) => el("span", { tone }, name));
  figure.replaceChildren(
    el("figcaption", {}, el("h3", {}, chart.title), el("div", { class: "legend" }, ...legend)),
    plot,
    el("div", { class: "axis" }, el("span", {}, `${minutes} min ago`), el("span", {}, "now")),
  );

  const point = () => {
    const x = pointers.get(figure);
    const box = x === undefined ? null : plot.getBoundingClientRect();
    const slot = box && x ? Math.floor(((x - box.left) / box.width) * SLOTS) : -1;
    tip.hidden = slot < first || slot >= SLOTS;
    cursor.setAttribute("d", tip.hidden ? "" : `M${slot} 0h1v100h-1z`);
    if (tip.hidden) return;
    const [near, far, slots] = slot < SLOTS / 2 ? ["left", "right", slot] : ["right", "left", SLOTS - 1 - slot];
    Object.assign(tip.style, { [near]: `${((slots + 2) * 100) / SLOTS}%`, [far]: "auto" });
    const rows = series.map(({ name, tone, values }) => {
      const value = values[slot - first];
      return el("span", { tone }, `${name}: ${value === null ? "none" : show(value)}`);
    });
    tip.replaceChildren(el("b", {}, `${span((SLOTS - slot) * minutes)} ago`), ...rows);
  };
  figure.onpointermove = (event) => {
    pointers.set(figure, event.clientX);
    point();
  };
  figure.onpointerleave = () => {
    pointers.delete(figure);
    point();
  };
  point();
}
