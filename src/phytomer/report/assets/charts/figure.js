// Plotly figures in the page's theme, with their notes and their download. Plotly loads on demand.
import { escapeLabel } from "report/charts/context.js";
import { createButton, createElement } from "report/dom.js";
import { getUnitLabel } from "report/format.js";

const GRID_COLOR = "rgba(128, 136, 132, 0.25)", PRINT_TEXT_COLOR = "#1d2a24";
let plotlyPromise = null;

/** Run the script `src`, and return a promise of `getResult()` just after it has run. */
export function loadScript(src, getResult = () => null) {
  return new Promise((resolve, reject) => {
    const script = createElement("script", { src });
    script.onload = () => {
      resolve(getResult());
      script.remove();
    };
    script.onerror = () => reject(new Error("This view needs the directory named report beside report.html."));
    document.head.append(script);
  });
}

/** Release the Plotly charts inside `container`. */
export function purgeCharts(container) {
  for (const chart of container.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
}

/** Create a note that counts the `omitted` [reason, name] pairs by reason, and opens to name them. */
function createOmissionNote(omitted) {
  if (!omitted.length) return "";
  const groups = [...Map.groupBy(omitted, ([reason]) => reason)];
  return createElement("details", { className: "omitted" },
    createElement("summary", {}, `Not shown: ${groups.map(([reason, pairs]) => `${pairs.length} ${reason}`).join(", ")}`),
    ...groups.map(([reason, pairs]) => createElement("p", {}, `${reason}: ${pairs.map(([, name]) => name).join(", ")}`)));
}

export const buildAxis = (title, options) =>
  ({ title: { text: escapeLabel(title), standoff: 8 }, automargin: true, zeroline: false, gridcolor: GRID_COLOR, ...options });

export function buildTraitAxis(variable, unit) {
  const label = getUnitLabel(variable, unit);
  return buildAxis(label ? `${variable.trait} (${label})` : variable.trait);
}

export function buildTimeAxis({ hasDays, timeColumn, plantsByTime, series }) {
  if (!hasDays) return buildAxis(timeColumn, { type: "category", categoryarray: [...plantsByTime.keys()].map(escapeLabel) });
  return buildAxis(series.origin ? `Days since ${series.origin}` : "Time (days)");
}

/** Return the Plotly trace fields for the trait `key` in `rows`: values, hover labels and asset stems. */
export const buildSeries = (rows, key) => ({
  y: rows.map((row) => row[key]),
  text: rows.map((row) => escapeLabel(row.plant ?? row.subject)),
  customdata: rows.map((row) => row.files),
});

/** Return a trace of the mean and the standard error of `key` in each of `samples`, a list of [x, rows]. */
export function buildMeanTrace(samples, key, color) {
  const statistics = samples.map(([, rows]) => {
    const mean = rows.reduce((sum, row) => sum + row[key], 0) / rows.length;
    const variance = rows.reduce((sum, row) => sum + (row[key] - mean) ** 2, 0) / (rows.length - 1);
    return { mean, error: rows.length > 1 ? Math.sqrt(variance / rows.length) : null };
  });
  return {
    x: samples.map(([x]) => x), y: statistics.map(({ mean }) => mean), text: samples.map(([, rows]) => `n = ${rows.length}`),
    error_y: { array: statistics.map(({ error }) => error), color, thickness: 1.2 }, hoverinfo: "x+y+text", marker: { size: 7, color }, line: { color },
  };
}

/** Create a figure of `variable` from Plotly `traces`, with a button that downloads it as SVG. A point opens its plant. */
export function createChart(context, { title, subtitle, variable, traces, layout, omitted }) {
  const container = createElement("div", { className: "chart" });
  const font = { family: "system-ui, sans-serif", color: getComputedStyle(document.body).color };
  const defaultLayout = {
    margin: { l: 48, r: 8, t: 8, b: 36 }, font, hovermode: "closest", yaxis: buildTraitAxis(variable, context.unit),
    paper_bgcolor: "rgba(0, 0, 0, 0)", plot_bgcolor: "rgba(0, 0, 0, 0)",
  };
  const isDrawn = (plotlyPromise ??= loadScript(context.source.plotlyUrl)).then(async () => {
    if (!container.isConnected) return;
    await Plotly.newPlot(container, traces, { ...defaultLayout, ...layout }, { displayModeBar: false, responsive: true });
    container.on?.("plotly_click", ({ points }) => {
      const plant = context.allPlants.find(({ files }) => files === points[0].customdata);
      if (plant) context.openPlant(plant);
    });
  }, (error) => container.append(error.message));
  const downloadChart = async () => {
    await isDrawn;
    const text = `${escapeLabel(title)}<br><sub>${escapeLabel(subtitle)}${omitted.length ? `; ${omitted.length} not shown` : ""}</sub>`;
    const printLayout = { title: { text }, margin: { l: 60, r: 20, t: 70, b: 50 }, font: { ...font, color: PRINT_TEXT_COLOR }, paper_bgcolor: "white" };
    await Plotly.downloadImage({ data: container.data, layout: { ...container.layout, ...printLayout } },
      { format: "svg", width: 640, height: 440, filename: title.replace(/[^\p{L}\p{N}]+/gu, "-") });
  };
  return createElement("figure", {},
    createElement("figcaption", { title: variable.method }, createElement("h3", {}, title), createElement("p", {}, subtitle)),
    createButton("SVG", downloadChart, { className: "download", title: "Download as SVG" }), container, createOmissionNote(omitted));
}
