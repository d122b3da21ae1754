// Draws each arm's mean over its seeds, in a band from the lowest seed to the highest.

import { whenRead } from "./live.js";
import { Chart, COLOURS, DASHES, rounded } from "./plot.js";

const PLACES = {
  step: (x) => `step ${x}`,
  tokens: (x) => `${x.toLocaleString("en")} tokens`,
  time: (x) => `${rounded(x)} minutes`,
};
let charts = [];

const colourOf = (number) => COLOURS[number % COLOURS.length];

function drawChart(figure) {
  const chart = new Chart(figure.querySelector(".plot"), { whole: figure.dataset.x !== "time" });
  const lines = JSON.parse(figure.dataset.bands).map(({ label, number, seeds, x, mean, low, high }) => ({
    label,
    colour: colourOf(number),
    dash: DASHES[Math.floor(number / COLOURS.length) % DASHES.length],
    x,
    y: mean,
    low,
    high,
    describe: (index) =>
      `${PLACES[figure.dataset.x](x[index])}: ${rounded(mean[index])}` +
      (seeds > 1 ? ` (${seeds} seeds, ${rounded(low[index])} to ${rounded(high[index])})` : " (1 seed)"),
  }));
  chart.draw(lines);
  return chart;
}

whenRead((changed) => {
  if (!changed) return;
  charts.forEach((chart) => chart.destroy());
  charts = [...document.querySelectorAll("[data-bands]")].map(drawChart);
  document.querySelectorAll("#legend span").forEach((arm, number) => (arm.style.borderColor = colourOf(number)));
});
