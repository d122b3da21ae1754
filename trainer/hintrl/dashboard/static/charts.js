// Draws the ticked runs' curves, and keeps them current.

import { read, whenRead } from "./live.js";
import { Chart, COLOURS, DASHES, element, rounded } from "./plot.js";

const MARKS = ["solid:", "dashed:", "dotted:", "dash-dot:"];
// These charts have several named lines for each run.
const FAMILIES = ["held_out", "by_file", "bonuses", "waits"];

const smoothing = document.querySelector("#smoothing");
const figures = [...document.querySelectorAll("[data-chart]")];
const charts = new Map(figures.map((figure) => [figure, new Chart(figure.querySelector(".plot"))]));
let runs = [];
let seen;

// A run's place among these decides its colour. An empty key holds the place of a run that was unticked.
const places = () => JSON.parse(document.querySelector("#plotted").dataset.runs);

function members(family) {
  return [...new Set(runs.flatMap((run) => Object.keys(run[family])))];
}

function smoothed(values, decay) {
  let sum = 0;
  let weight = 0;
  return values.map((value) => (sum = decay * sum + value) / (weight = decay * weight + 1));
}

function lineOf(series, decay, link) {
  const x = Object.keys(series).map(Number);
  const values = Object.values(series);
  const y = smoothed(values, decay);
  const describe = (index) =>
    `step ${x[index]}: ${rounded(values[index])}${decay ? ` (smoothed: ${rounded(y[index])})` : ""}`;
  return { x, y, describe, link: (index) => link(x[index]) };
}

function linesOf(name) {
  const decay = smoothing.valueAsNumber;
  return runs.flatMap((run) => {
    const { label, colour } = run;
    const page = `/runs/${encodeURIComponent(run.key)}`;
    const groups = (step) => `${page}/groups?step=${step}`;
    if (!FAMILIES.includes(name))
      return run.metrics[name] ? [{ label, colour, ...lineOf(run.metrics[name], decay, groups) }] : [];
    return Object.entries(run[name]).map(([member, series]) => {
      const answers = (step) => `${page}/held-out?${new URLSearchParams({ step, dataset: member })}`;
      return {
        label: `${label}, ${member}`,
        colour,
        dash: DASHES[members(name).indexOf(member) % DASHES.length],
        ...(name === "held_out" ? { dots: true, ...lineOf(series, 0, answers) } : lineOf(series, decay, groups)),
      };
    });
  });
}

function drawChart(figure) {
  const name = figure.dataset.chart;
  const lines = linesOf(name).filter((line) => line.x.length);
  if ("optional" in figure.dataset) figure.hidden = !lines.length;
  if (FAMILIES.includes(name)) {
    const key = members(name).map((member, order) => `${MARKS[order % MARKS.length]} ${member}`);
    Object.assign(figure.querySelector("small"), { textContent: key.join("  "), title: key.join("\n") });
  }
  figure.dataset.steps = new Set(lines.flatMap((line) => line.x)).size;
  charts.get(figure).draw(lines);
}

const totalSeconds = (run) => Object.values(run.seconds).reduce((a, b) => a + b, 0);

function timing(run) {
  const total = totalSeconds(run);
  const bar = element("div", { className: "phases" });
  for (const [phase, seconds] of Object.entries(run.seconds)) {
    const share = seconds / total;
    const percent = `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
    const textContent = share > 0.1 ? percent : "";
    bar.append(element("span", { className: phase, title: `${phase}: ${percent}`, textContent }, { flexGrow: share }));
  }
  const row = element("div", { className: "timing" });
  row.append(element("div", { textContent: `${run.label}: ${rounded(total / run.done)} s a step` }), bar);
  if (run.waiting) row.append(element("p", { className: "waiting muted", textContent: run.waiting }));
  return row;
}

function draw() {
  document.querySelector("#charts").hidden = !runs.length;
  const legend = runs.map((run) => element("span", { textContent: run.label }, { borderColor: run.colour }));
  document.querySelector("#legend").replaceChildren(...legend);
  figures.forEach(drawChart);
  const timed = runs.filter(totalSeconds);
  const key = element("div", { className: "phase-key" });
  for (const phase in timed[0]?.seconds) key.append(element("span", { className: phase, textContent: phase }));
  document.querySelector("#time").replaceChildren(key, ...timed.map(timing));
}

whenRead(async (changed) => {
  if (!changed && seen && runs.every((run) => run.status !== "running")) return;
  const keys = places();
  const text = await read(`/v1/curves?${new URLSearchParams(keys.filter(Boolean).map((key) => ["run", key]))}`);
  if (keys + text === seen) return;
  seen = keys + text;
  runs = JSON.parse(text).map((run) => ({ ...run, colour: COLOURS[keys.indexOf(run.key)] }));
  draw();
});

// A tick takes the first free place, so no other run changes its colour.
document.addEventListener("change", ({ target }) => {
  if (!target.matches("#list [type=checkbox]")) return;
  const keys = places().map((key) => (key === target.value ? "" : key));
  if (target.checked) keys[keys.includes("") ? keys.indexOf("") : keys.length] = target.value;
  while (keys.length > 1 && !keys.at(-1)) keys.pop();
  const query = new URLSearchParams(location.search);
  query.delete("run");
  keys.forEach((key) => query.append("run", key));
  location.assign(`?${query}`);
});

function withSmoothing(address) {
  const url = new URL(address);
  url.searchParams.set("smoothing", smoothing.value);
  return url.search;
}

smoothing.addEventListener("input", draw);
smoothing.addEventListener("change", () => {
  smoothing.defaultValue = smoothing.value;
  history.replaceState(null, "", withSmoothing(location));
  document.querySelectorAll('a[href^="?"]').forEach((link) => (link.href = withSmoothing(link.href)));
});
