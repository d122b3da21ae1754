// Draws the chosen runs' curves, keeps them current, and leads from a point to its rollouts.

const COLOURS = [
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
const DASHES = [[], [7, 4], [2, 3], [9, 3, 2, 3]];
const MARKS = ["solid:", "dashed:", "dotted:", "dash-dot:"];
const HEIGHT = 170;
const POLL_MILLISECONDS = 3000;

const keys = document.querySelector("#charts").dataset.runs.split(" ").filter(Boolean);
const smoothing = document.querySelector("#smoothing");
const charts = new Map();
let runs = [];

function element(tag, text = "", style = {}) {
  const made = Object.assign(document.createElement(tag), { textContent: text });
  Object.assign(made.style, style);
  return made;
}

// These charts have several named lines for each run.
const FAMILIES = ["held_out", "by_file", "bonuses"];

function members(family) {
  return [...new Set(runs.flatMap((run) => Object.keys(run[family])))];
}

function linesOf(name) {
  return runs.flatMap((run, index) => {
    const page = `/runs/${encodeURIComponent(run.key)}`;
    const colour = COLOURS[index];
    const groups = (step) => `${page}/groups?step=${step}`;
    if (!FAMILIES.includes(name)) {
      const values = run.metrics[name];
      return values ? [{ label: run.name, colour, values, link: groups }] : [];
    }
    const heldOut = name === "held_out";
    return Object.entries(run[name]).map(([member, values]) => ({
      label: `${run.name}, ${member}`,
      colour,
      values,
      exact: heldOut,
      dash: DASHES[members(name).indexOf(member) % DASHES.length],
      link: heldOut ? (step) => `${page}/held-out?${new URLSearchParams({ step, dataset: member })}` : groups,
    }));
  });
}

function smoothed(values, decay) {
  let sum = 0;
  let weight = 0;
  return values.map((value) => (value === null ? null : (sum = decay * sum + value) / (weight = decay * weight + 1)));
}

// The line whose point at the cursor's step is the nearest to the cursor.
function pointed(chart) {
  const { idx, top } = chart.plot.cursor;
  const distance = (index) => Math.abs(chart.plot.valToPos(chart.plot.data[index + 1][idx], "y") - top);
  const present = chart.lines
    .map((_, index) => index)
    .filter((index) => (chart.plot.data[index + 1][idx] ?? null) !== null);
  const [nearest] = present.sort((a, b) => distance(a) - distance(b));
  return nearest === undefined ? null : { line: chart.lines[nearest], step: chart.plot.data[0][idx] };
}

function createChart(box, lines, data) {
  const chart = { lines, zoomed: false };
  const tip = Object.assign(element("div"), { className: "tip" });
  const axis = {
    stroke: "#7b8494",
    grid: { stroke: "#8882", width: 1 },
    ticks: { show: false },
    font: "11px system-ui",
  };
  const showTip = () => {
    const point = chart.plot && pointed(chart);
    tip.textContent = point
      ? `${point.line.label}, step ${point.step}: ${+point.line.values[point.step].toPrecision(3)}`
      : "";
  };
  const options = {
    width: box.clientWidth,
    height: HEIGHT,
    legend: { show: false },
    cursor: { y: false, drag: { dist: 8 } },
    scales: {
      x: { time: false, range: (_, low, high) => (low === high ? [low - 1, high + 1] : [low, high]) },
      // Rounding noise must not fill the whole height.
      y: { range: (_, low, high) => uPlot.rangeNum(low, Math.max(high, low + 0.01), 0.1, true) },
    },
    axes: [
      {
        ...axis,
        size: 24,
        incrs: [1, 2, 5].flatMap((n) => [1, 10, 100, 1e3, 1e4, 1e5].map((m) => n * m)).sort((a, b) => a - b),
      },
      { ...axis, size: 46 },
    ],
    series: [
      {},
      ...lines.map((line) => ({
        stroke: line.colour,
        dash: line.dash,
        width: 1.6,
        spanGaps: true,
        points: { fill: line.colour, ...(line.exact && { show: true }) },
      })),
    ],
    hooks: { setCursor: [showTip], setSelect: [() => (chart.zoomed = true)] },
  };
  box.replaceChildren(tip);
  chart.plot = new uPlot(options, data, box);
  let pressedAt = 0;
  chart.plot.over.addEventListener("mousedown", (event) => (pressedAt = event.clientX));
  chart.plot.over.addEventListener("click", (event) => {
    const point = Math.abs(event.clientX - pressedAt) < 8 && pointed(chart);
    if (point) location.assign(point.line.link(point.step));
  });
  const reset = Object.assign(element("button", "Reset zoom"), { className: "reset" });
  reset.addEventListener("click", () => {
    chart.zoomed = false;
    chart.plot.setData(chart.plot.data);
  });
  chart.plot.hooks.setScale = [() => (reset.hidden = !chart.zoomed)];
  reset.hidden = true;
  box.append(reset);
  return chart;
}

function drawChart(figure) {
  const box = figure.querySelector(".plot");
  const lines = linesOf(figure.dataset.chart);
  const steps = [...new Set(lines.flatMap((line) => Object.keys(line.values).map(Number)))].sort((a, b) => a - b);
  const data = [
    steps,
    ...lines.map((line) =>
      smoothed(
        steps.map((step) => line.values[step] ?? null),
        line.exact ? 0 : smoothing.valueAsNumber,
      ),
    ),
  ];
  const chart = charts.get(box);
  if ("optional" in figure.dataset) figure.hidden = !lines.length;
  if (FAMILIES.includes(figure.dataset.chart))
    figure.querySelector("small").textContent = members(figure.dataset.chart)
      .map((name, order) => `${MARKS[order % MARKS.length]} ${name}`)
      .join("  ");
  figure.dataset.steps = steps.length;
  if (chart?.lines.length === lines.length) {
    chart.lines = lines;
    chart.plot.setData(data, !chart.zoomed);
    chart.plot.redraw(false);
    return;
  }
  chart?.plot.destroy();
  charts.delete(box);
  if (lines.length) charts.set(box, createChart(box, lines, data));
  else box.replaceChildren(Object.assign(element("p", "No values"), { className: "empty" }));
}

function drawTime() {
  const phases = Object.keys(runs[0]?.seconds ?? {});
  const bars = runs
    .filter((run) => run.done)
    .flatMap((run) => {
      const total = Object.values(run.seconds).reduce((a, b) => a + b, 0);
      const bar = Object.assign(element("div"), { className: "phases" });
      for (const phase of total ? phases : []) {
        const share = run.seconds[phase] / total;
        const percent = `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
        const part = element("span", share > 0.12 ? percent : "", { flexGrow: share });
        bar.append(Object.assign(part, { className: phase, title: `${phase}: ${percent}` }));
      }
      const waiting = Object.assign(element("p", run.waiting), { className: "waiting muted" });
      return [element("div", `${run.name}: ${+(total / run.done).toPrecision(3)} s a step`), bar, waiting];
    });
  const key = Object.assign(element("div"), { className: "phase-key" });
  key.append(...phases.map((phase) => Object.assign(element("span", phase), { className: phase })));
  document.querySelector("#time").replaceChildren(key, ...bars);
}

function draw() {
  document
    .querySelector("#legend")
    .replaceChildren(...runs.map((run, index) => element("span", run.name, { borderColor: COLOURS[index] })));
  document.querySelectorAll("[data-chart]").forEach(drawChart);
  drawTime();
  for (const field of document.querySelectorAll("[data-run] [data-field]")) {
    const run = runs.find((each) => each.key === field.closest("[data-run]").dataset.run);
    if (run) field.textContent = run[field.dataset.field];
  }
}

async function poll(seen) {
  const status = document.querySelector("#connection");
  try {
    // Not a relative URL, which is refused if the page's own holds the key.
    const reply = await fetch(`${location.origin}/v1/curves?${new URLSearchParams(keys.map((key) => ["run", key]))}`);
    if (!reply.ok) throw new Error((await reply.json()).error.message);
    const text = await reply.text();
    if (text !== seen) {
      runs = JSON.parse((seen = text));
      draw();
    }
    status.textContent = "";
  } catch (error) {
    status.textContent = `Not updating: ${error.message}`;
  }
  const idle = runs.length && runs.every((run) => run.status !== "running");
  setTimeout(() => requestAnimationFrame(() => poll(seen)), POLL_MILLISECONDS * (idle ? 10 : 1));
}

smoothing.addEventListener("input", draw);
addEventListener("resize", () =>
  charts.forEach(({ plot }, box) => plot.setSize({ width: box.clientWidth, height: HEIGHT })),
);
poll();
