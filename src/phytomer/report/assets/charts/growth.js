// The Growth tab, which compares the tracked leaves and the subjects' growth by group.
import { createControls, getDistinctValues } from "report/charts/context.js";
import { buildAxis, buildMeanTrace, buildSeries, buildTraitAxis, createChart } from "report/charts/figure.js";
import { createTimeChart } from "report/charts/groups.js";

const SUBJECT_TRAITS = ["phyllochron", "height_growth_rate", "relative_growth_rate"];
export const LEAF_TRAITS = ["elongation_rate", "final_length", "appearance_day"];
export const getTrackIds = (rows) => [...new Set(rows.map((row) => row.track_id))].sort((a, b) => a - b);

/** Create the Growth tab's elements: its controls, the selected leaf's charts, and the subjects' traits. */
export function createGrowthTab(context) {
  const { series, data } = context, subjects = joinGroups(context, series.subjects), trackIds = getTrackIds(series.growth);
  const subjectCharts = SUBJECT_TRAITS.map((key) => createComparisonChart(context, data.variables.growth[key].trait, subjects, key));
  if (!trackIds.length) return [createControls(context.createGroupChoice()), ...subjectCharts];
  // The default is the first leaf whose growth was seen from its appearance in the most subjects.
  const countComplete = (trackId) => series.growth.filter((row) => row.track_id === trackId && row.elongation_rate && row.appearance_day !== null).length;
  const trackId = context.getChoice("leaf", trackIds, trackIds.reduce((best, other) => (countComplete(other) > countComplete(best) ? other : best)));
  const leafBySubject = new Map(series.growth.filter((row) => row.track_id === trackId).map((row) => [row.subject, row]));
  const leaves = subjects.map((row) => ({ ...row, ...leafBySubject.get(row.subject) }));
  return [
    createControls(context.createGroupChoice(), context.createChoice("Leaf", "leaf", trackIds, trackId)),
    createTimeChart(context, `Leaf ${trackId}: length`, selectLeafLengths(context, context.plants, trackId), "length", data.variables.organs.length),
    ...LEAF_TRAITS.map((key) => createComparisonChart(context, `Leaf ${trackId}: ${key.replace("_", " ")}`, leaves, key)),
    ...subjectCharts,
  ];
}

/** Return a row for each of `scans` with the length of the leaf `trackId`, from the scan in which it appears. */
export function selectLeafLengths({ series, experiment }, scans, trackId) {
  const firstDays = new Map(series.growth.filter((row) => row.track_id === trackId).map((row) => [row.subject, row.first_day]));
  return scans.filter((plant) => !plant.subject || plant.status === "failed" || experiment.getScan(plant).day >= firstDays.get(plant.subject))
    .map((plant) => ({ ...plant, length: experiment.getScan(plant).leaves.find((leaf) => leaf[1] === trackId)?.[3] ?? null }));
}

/** Return the rows of `table` whose subjects pass the filter, with the group that all of a subject's scans share. */
function joinGroups({ plants, groupColumn }, table) {
  const scansBySubject = Map.groupBy(plants, (plant) => plant.subject);
  return table.filter((row) => scansBySubject.has(row.subject))
    .map((row) => ({ [groupColumn]: getDistinctValues(groupColumn, scansBySubject.get(row.subject)).join(" and "), ...row }));
}

/** Create a chart of each subject's `key` in `allRows`, with each group's mean and standard error. */
function createComparisonChart(context, title, allRows, key) {
  const variable = context.data.variables.growth[key], { rows, omitted } = context.selectRows(allRows, key, variable);
  if (!rows.length) return "";
  const traces = context.splitByGroup(rows).flatMap(([group, members, color]) => [
    { ...buildSeries(members, key), x: members.map(() => group), mode: "markers", hoverinfo: "text+y", marker: { size: 9, color, symbol: "circle-open" } },
    { ...buildMeanTrace([[group, members]], key, color), mode: "markers" },
  ]);
  const layout = {
    showlegend: false, xaxis: buildAxis(context.groupColumn ?? "Group", { type: "category" }),
    yaxis: { ...buildTraitAxis(variable, context.unit), rangemode: "tozero" },
  };
  return createChart(context, { title, subtitle: `Mean ± standard error; rings are subjects · n = ${rows.length}`, variable, traces, layout, omitted });
}
