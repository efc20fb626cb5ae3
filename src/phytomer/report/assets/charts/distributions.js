// The Distributions tab: a histogram of each trait.
import { createControls } from "report/charts/context.js";
import { buildAxis, buildTraitAxis, createChart } from "report/charts/figure.js";
import { formatValue, getUnitLabel } from "report/format.js";

const MAX_BIN_COUNT = 24, BAR_COLOR = "#58a878";

export function createDistributionsTab(context) {
  return [context.timeColumn && createControls(context.createDateChoice()), ...context.data.traits.map((key) => createHistogram(context, key))];
}

function createHistogram(context, key) {
  const variable = context.variables[key], { rows, omitted } = context.selectRows(context.listPlantsOnDate(), key, variable);
  const values = rows.map((plant) => plant[key]).sort((a, b) => a - b);
  const median = (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
  const subtitle = values.length ? `median ${formatValue(median)} ${getUnitLabel(variable, context.unit)} · n = ${values.length}` : "no values";
  const { trace, maxCount } = buildBars(values, variable.units.cm === "count");
  const layout = { xaxis: buildTraitAxis(variable, context.unit), yaxis: buildAxis("Plants", { dtick: maxCount < 6 ? 1 : undefined }), bargap: 0.05 };
  return createChart(context, { title: variable.trait, subtitle, variable, traces: values.length ? [trace] : [], layout, omitted });
}

/** Return the bar `trace` of the ascending `values`, and the `maxCount` of a bin. */
function buildBars(values, isCount) {
  const min = values[0] ?? 0, max = values.at(-1) ?? 0, hasIntegerBins = isCount && max - min < MAX_BIN_COUNT;
  const binCount = hasIntegerBins ? max - min + 1 : max > min ? Math.min(MAX_BIN_COUNT, Math.ceil(2 * Math.sqrt(values.length))) : 1;
  const binWidth = hasIntegerBins ? 1 : (max - min) / binCount, counts = Array(binCount).fill(0);
  for (const value of values) counts[Math.min(binCount - 1, Math.floor((value - min) / (binWidth || 1)))] += 1;
  const starts = counts.map((_, bin) => min + bin * binWidth);
  const trace = {
    type: "bar", x: starts.map((start) => start + (hasIntegerBins ? 0 : binWidth / 2)), y: counts, marker: { color: BAR_COLOR }, hoverinfo: "y+text",
    hovertext: starts.map((start) => formatValue(start) + (hasIntegerBins ? "" : ` to ${formatValue(start + binWidth)}`)),
  };
  return { trace, maxCount: Math.max(...counts) };
}
