// Traits by the user's columns: box plots by group, and means over time. Python resolves the subjects and days.
import { createControls, escapeLabel } from "report/charts/context.js";
import { buildAxis, buildMeanTrace, buildSeries, buildTimeAxis, createChart } from "report/charts/figure.js";

/** Create the Groups tab's elements: its controls, and each trait's box plots on one date. */
export function createGroupsTab(context) {
  const date = context.time === undefined ? "" : `${context.timeColumn} ${context.getTimeLabel(context.time)} · `;
  const figures = context.data.traits.map((key) => {
    const variable = context.variables[key], { rows, omitted } = context.selectRows(context.listPlantsOnDate(), key, variable);
    const traces = context.splitByGroup(rows).map(([name, members, color]) =>
      ({ ...buildSeries(members, key), name, type: "box", boxpoints: "all", pointpos: 0, jitter: 0.4, marker: { size: 4, color } }));
    const layout = { showlegend: false, xaxis: buildAxis(context.groupColumn, { type: "category" }) };
    return createChart(context, { title: variable.trait, subtitle: `${date}n = ${rows.length}`, variable, traces, layout, omitted });
  });
  return [createControls(context.createGroupChoice(), context.createDateChoice()), ...figures];
}

/** Create the Over time tab's elements: its control, and a chart for each trait. */
export function createTimeTab(context) {
  const figures = context.data.traits.map((key) => createTimeChart(context, context.variables[key].trait, context.plants, key, context.variables[key]));
  return [createControls(context.createGroupChoice(), context.series.timeError), ...figures];
}

/** Create a chart of `key` over time: each group's mean on each date, over a thin line for each subject. */
export function createTimeChart(context, title, allRows, key, variable) {
  const { rows, omitted } = context.selectRows(allRows, key, variable, true);
  rows.sort((a, b) => context.compareTimes(context.getTime(a), context.getTime(b)));
  const getX = (row) => (context.hasDays ? context.getTime(row) : escapeLabel(context.getTime(row)));
  const subjectTraces = [], meanTraces = [];
  for (const [group, members, color] of context.splitByGroup(rows)) {
    // A row without values breaks the line between two subjects.
    const points = [...Map.groupBy(members, (row) => row.subject).values()].flatMap((scans) => [...scans, { subject: "", [key]: null }]);
    subjectTraces.push({
      ...buildSeries(points, key), x: points.map((row) => (row.plant ? getX(row) : null)), mode: "lines+markers", hoverinfo: "text+y",
      legendgroup: group, showlegend: false, opacity: 0.3, line: { width: 1, color }, marker: { size: 3 },
    });
    meanTraces.push({ ...buildMeanTrace([...Map.groupBy(members, getX)], key, color), name: group, legendgroup: group, mode: "lines+markers" });
  }
  const layout = { xaxis: buildTimeAxis(context), showlegend: Boolean(context.groupColumn) };
  const subtitle = "Mean ± standard error; thin lines are subjects";
  return createChart(context, { title, subtitle, variable, traces: [...subjectTraces, ...meanTraces], layout, omitted });
}
