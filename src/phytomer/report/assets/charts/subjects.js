// The Subjects tab: one subject's dates side by side, its leaves' curves and their traits.
import { createControls, getDistinctValues } from "report/charts/context.js";
import { buildSeries, buildTimeAxis, buildTraitAxis, createChart } from "report/charts/figure.js";
import { getTrackIds, LEAF_TRAITS, selectLeafLengths } from "report/charts/growth.js";
import { createElement } from "report/dom.js";
import { createBadge } from "report/format.js";
import { Table } from "report/table.js";
import { fitPose } from "report/viewer/camera.js";
import { computeBounds, decodeCloud } from "report/viewer/cloud.js";
import { computePointColors, formatColor, getTrackColor, listColorModes } from "report/viewer/colors.js";
import { Rasterizer } from "report/viewer/rasterizer.js";

const PICTURE_HEIGHT = 380, PICTURE_MARGIN = 1.05, POINT_SIZE = 3;

export function createSubjectsTab(context) {
  const { experiment, data } = context, subjects = getDistinctValues("subject", context.plants);
  if (!subjects.length) return [createElement("p", { className: "empty" }, "None of these plants is in a series.")];
  const subject = context.getChoice("subject", subjects), getDay = (plant) => experiment.getScan(plant).day;
  const scans = context.allPlants.filter((plant) => plant.subject === subject).sort((a, b) => getDay(a) - getDay(b));
  const canvases = scans.map(() => createElement("canvas", { width: PICTURE_HEIGHT, height: PICTURE_HEIGHT }));
  const buttons = scans.map((plant, index) =>
    createElement("button", { name: `row ${plant.plant}`, title: plant.message || plant.plant, onclick: () => context.openPlant(plant) },
      canvases[index], createElement("span", {}, `${context.timeColumn} ${plant[context.timeColumn]} `, createBadge(plant))));
  const dates = createElement("figure", { className: "dates" }, createElement("h3", {}, subject), createElement("div", {}, ...buttons));
  drawDates(context, scans, canvases).catch((error) => dates.append(error.message));
  const controls = createControls(context.createChoice("Subject", "subject", subjects, subject));
  const leaves = context.series.growth.filter((row) => row.subject === subject);
  if (!leaves.length) return [controls, dates];

  const traces = getTrackIds(leaves).map((trackId) => {
    const rows = selectLeafLengths(context, scans, trackId);
    return {
      ...buildSeries(rows, "length"), x: rows.map(getDay), name: `leaf ${trackId}`, mode: "lines+markers", hoverinfo: "name+text+y",
      line: { color: formatColor(getTrackColor(data.palette, trackId)), dash: trackId > data.palette.leaves.length ? "dot" : "solid" },
    };
  });
  const variable = data.variables.organs.length, layout = { xaxis: buildTimeAxis(context), yaxis: buildTraitAxis(variable, leaves[0].unit) };
  const omitted = scans.filter((plant) => !experiment.getScan(plant).leaves.length).map((plant) => [plant.status === "failed" ? "failed" : "without a tracked leaf", plant.plant]);
  const columns = ["track_id", ...LEAF_TRAITS, "elongating"].map((key) =>
    ({ key, title: key === "track_id" ? "Leaf" : data.variables.growth[key].trait, variable: data.variables.growth[key] }));
  return [
    controls, dates, createChart(context, { title: `${subject}: leaf lengths`, subtitle: "One line for each leaf", variable, traces, layout, omitted }),
    createElement("figure", { className: "scroll" }, new Table({ label: "Leaves", columns, rows: leaves, getId: (row) => row.track_id }).element),
  ];
}

/** Draw a side view of each of `scans` on its one of `canvases`, all facing one way and at one scale. */
async function drawDates({ experiment, source, data }, scans, canvases) {
  const views = await Promise.all(scans.map(async (plant, index) => {
    if (plant.status === "failed") return [];
    const preview = await source.loadPreview(plant), cloud = decodeCloud(preview), { rotation } = experiment.getScan(plant);
    experiment.applyTracks(plant, preview.organs);
    // The preview's coordinates have no unit, but their top is the plant's height.
    const scale = (plant.height ?? 1) / computeBounds(cloud, (point) => cloud.instance[point]).max[2];
    const { points } = cloud, cosine = scale * Math.cos(rotation), sine = scale * Math.sin(rotation);
    for (let point = 0; point < cloud.count; point++) {
      const [x, y, z] = points.subarray(3 * point, 3 * point + 3);
      points.set(cloud.instance[point] ? [x * cosine - y * sine, x * sine + y * cosine, z * scale] : [NaN, NaN, NaN], 3 * point);
    }
    const colors = computePointColors(cloud, preview.organs, listColorModes(cloud, preview.organs)[0][0], data.palette);
    return [{ canvas: canvases[index], points, colors, bounds: computeBounds(cloud, (point) => cloud.instance[point]) }];
  })).then((results) => results.flat());
  const radius = Math.max(...views.flatMap(({ bounds }) => [-bounds.min[0], bounds.max[0]]));
  const bottom = Math.min(...views.map(({ bounds }) => bounds.min[2])), top = Math.max(...views.map(({ bounds }) => bounds.max[2]));
  const aspect = Math.min((2 * radius) / (top - bottom), 1);
  const pose = fitPose({ min: [-radius, 0, bottom], max: [radius, 0, top] }, aspect, PICTURE_MARGIN, { elevation: 0 });
  for (const { canvas, points, colors } of views) {
    canvas.width = Math.ceil(PICTURE_HEIGHT * aspect);
    new Rasterizer(canvas).draw({ points, colors, pose, pointSize: POINT_SIZE });
    canvas.dataset.drawn = "true";
  }
}
