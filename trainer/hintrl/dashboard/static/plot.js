// One chart, for the mouse and the keyboard.
//
// A line has a `label`, a `colour`, arrays `x` and `y`, and `describe(index)` for the tooltip. It may have a `dash`,
// `dots`, a band from `low` to `high`, and `link(index)`, to which a click or Enter leads.

export const COLOURS = [
  "#2563eb",
  "#ea580c",
  "#16a34a",
  "#9333ea",
  "#db2777",
  "#0891b2",
  "#a16207",
  "#64748b",
  "#dc2626",
  "#65a30d",
];
export const DASHES = [[], [7, 4], [2, 3], [9, 3, 2, 3]];

const WHOLE_NUMBERS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const AXIS = {
  stroke: "#7b8494",
  grid: { stroke: "#8882", width: 1 },
  ticks: { show: false },
  font: "11px system-ui",
  values: (_, ticks) => ticks.map(COMPACT.format),
};
const DRAG_PIXELS = 8;

export const rounded = (value) => +value.toPrecision(3);

export function element(tag, properties = {}, style = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.style, style);
  return made;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function nearest(values, distance) {
  return values.reduce((best, value, index) => (distance(value) < distance(values[best]) ? index : best), 0);
}

export class Chart {
  #box;
  #whole;
  #plot;
  #lines = [];
  #zoom = null;
  #point = null; // {line, index}, both as indices
  #tip = element("div", { className: "tip", ariaLive: "polite" });
  #reset = element("button", { className: "reset", textContent: "Reset zoom", hidden: true });

  constructor(box, { whole = true } = {}) {
    this.#box = box;
    this.#whole = whole;
    Object.assign(box, { role: "application", ariaLabel: box.closest("figure").firstElementChild.textContent });
    box.setAttribute("aria-describedby", "chart-help");
    box.addEventListener("keydown", (event) => event.target === box && this.#press(event));
    box.addEventListener("focus", () => box.matches(":focus-visible") && this.#move(0, 0));
    box.addEventListener("blur", () => this.#show(null));
    this.#reset.addEventListener("click", () => (this.#zoomTo(null), box.focus()));
    new ResizeObserver(() => this.#plot?.setSize(this.#size)).observe(box);
  }

  get #size() {
    return { width: this.#box.clientWidth, height: this.#box.clientHeight };
  }

  destroy() {
    this.#plot?.destroy();
    this.#plot = null;
  }

  draw(lines) {
    const look = (each) => JSON.stringify(each.map((line) => [line.label, line.colour, line.dash]));
    const isSame = this.#plot && look(lines) === look(this.#lines);
    this.#lines = lines;
    this.#box.tabIndex = lines.length ? 0 : -1;
    if (!isSame) {
      this.destroy();
      this.#point = null;
    }
    if (!lines.length) return this.#box.replaceChildren(element("p", { className: "empty", textContent: "No values" }));
    const data = uPlot.join(lines.map(({ x, y, low, high }) => (low ? [x, y, high, low] : [x, y])));
    if (isSame) this.#plot.setData(data);
    else this.#create(data);
    this.#show(this.#point);
  }

  #create(data) {
    const series = [{}];
    const bands = [];
    for (const line of this.#lines) {
      const points = { fill: line.colour, show: Boolean(line.dots) || line.x.length === 1 };
      series.push({ stroke: line.colour, dash: line.dash, width: 1.6, spanGaps: true, points });
      if (!line.low) continue;
      bands.push({ series: [series.length, series.length + 1], fill: `${line.colour}26` });
      series.push(...[0, 1].map(() => ({ stroke: "#0000", spanGaps: true, points: { show: false } })));
    }
    const options = {
      ...this.#size,
      series,
      bands,
      legend: { show: false },
      cursor: { x: false, y: false, points: { show: false }, drag: { dist: DRAG_PIXELS, setScale: false } },
      scales: {
        x: { time: false, range: (_, low, high) => this.#zoom ?? (low === high ? [low - 1, high + 1] : [low, high]) },
        // Rounding noise must not fill the whole height.
        y: { range: (_, low, high) => uPlot.rangeNum(low, Math.max(high, low + 0.01, low * 1.01), 0.1, true) },
      },
      axes: [
        { ...AXIS, size: 24, ...(this.#whole && { incrs: WHOLE_NUMBERS }) },
        { ...AXIS, size: 50 },
      ],
      hooks: { setSelect: [(plot) => this.#zoomToSelection(plot)], draw: [() => this.#show(this.#point)] },
    };
    this.#box.replaceChildren(this.#tip, this.#reset);
    this.#plot = new uPlot(options, data, this.#box);
    this.#listenToMouse(this.#plot.over);
  }

  #listenToMouse(area) {
    let pressedAt = 0;
    area.append(element("div", { className: "dot", hidden: true }));
    area.addEventListener("mousemove", (event) => this.#show(this.#under(event)));
    area.addEventListener("mouseleave", () => this.#show(null));
    area.addEventListener("mousedown", (event) => (pressedAt = event.clientX));
    area.addEventListener("click", (event) => {
      if (Math.abs(event.clientX - pressedAt) < DRAG_PIXELS) this.#follow(this.#under(event));
    });
  }

  #position({ line, index }) {
    const { x, y } = this.#lines[line];
    return [this.#plot.valToPos(x[index], "x"), this.#plot.valToPos(y[index], "y")];
  }

  // Of each line's point at the mouse's place on the axis, the one that is nearest to the mouse.
  #under(event) {
    const { left, top } = this.#plot.over.getBoundingClientRect();
    const wanted = this.#plot.posToVal(event.clientX - left, "x");
    const points = this.#lines.map(({ x }, line) => ({ line, index: nearest(x, (each) => Math.abs(each - wanted)) }));
    const distance = (point) => {
      const [x, y] = this.#position(point);
      return Math.hypot(x - (event.clientX - left), y - (event.clientY - top));
    };
    return points[nearest(points, distance)];
  }

  #show(point) {
    const line = point && this.#lines[point.line];
    this.#point = line && point.index < line.x.length ? point : null;
    this.#tip.textContent = this.#point ? `${line.label}, ${line.describe(point.index)}` : "";
    const dot = this.#box.querySelector(".dot");
    if (dot) dot.hidden = !this.#point;
    if (!dot || !this.#point) return;
    const [left, top] = this.#position(point);
    Object.assign(dot.style, { left: `${left}px`, top: `${top}px`, background: line.colour });
  }

  #follow(point) {
    const link = point && this.#lines[point.line].link?.(point.index);
    if (link) location.assign(link);
  }

  // Moves along a line and across the lines, from the last point of the first line. A zoomed view follows.
  #move(along, across) {
    if (!this.#plot) return;
    const from = this.#point ?? { line: 0, index: this.#lines[0].x.length - 1 };
    const here = this.#lines[from.line].x[from.index];
    const line = (from.line + across + this.#lines.length) % this.#lines.length;
    const { x } = this.#lines[line];
    const index = clamp(nearest(x, (each) => Math.abs(each - here)) + along, 0, x.length - 1);
    this.#show({ line, index });
    const beyond = this.#zoom ? x[index] - clamp(x[index], ...this.#zoom) : 0;
    if (beyond) this.#zoomTo(this.#zoom.map((end) => end + beyond));
  }

  #zoomTo(range) {
    this.#zoom = range;
    this.#reset.hidden = !range;
    const places = this.#plot.data[0];
    const [min, max] = range ?? [places[0], places.at(-1)];
    this.#plot.setScale("x", { min, max });
  }

  #zoomToSelection(plot) {
    const { left, width } = plot.select;
    if (width) this.#zoomTo([plot.posToVal(left, "x"), plot.posToVal(left + width, "x")]);
    plot.setSelect({ width: 0, height: 0 }, false);
  }

  #zoomIn() {
    this.#move(0, 0);
    const here = this.#lines[this.#point.line].x[this.#point.index];
    const { min, max } = this.#plot.scales.x;
    this.#zoomTo([(min + here) / 2, (max + here) / 2]);
  }

  #press(event) {
    const actions = {
      ArrowLeft: () => this.#move(-1, 0),
      ArrowRight: () => this.#move(1, 0),
      ArrowUp: () => this.#move(0, -1),
      ArrowDown: () => this.#move(0, 1),
      PageUp: () => this.#move(-10, 0),
      PageDown: () => this.#move(10, 0),
      Home: () => this.#move(-Infinity, 0),
      End: () => this.#move(Infinity, 0),
      Enter: () => this.#follow(this.#point),
      " ": () => this.#follow(this.#point),
      "+": () => this.#zoomIn(),
      "-": () => this.#zoomTo(null),
    };
    if (!this.#plot || !(event.key in actions) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actions[event.key]();
  }
}
