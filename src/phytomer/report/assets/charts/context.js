// What the tabs draw from: the filtered plants, and the group and date that the route selects.
import { createElement, createSelect } from "report/dom.js";
import { collator, getUnitLabel } from "report/format.js";

const GROUP_COLORS = ["#2ea057", "#3f84dc", "#eb7d23", "#a06cd5", "#1eb4b9", "#d74150", "#96be2d", "#e673b4"];
const UNGROUPED_COLOR = "#8a948e";

/** Return the sorted, distinct, non-empty values of the column `key` in `rows`. */
export const getDistinctValues = (key, rows) => [...new Set(rows.map((row) => row[key]).filter(Boolean))].sort(collator.compare);
/** Escape `text` for a Plotly label, in which a subset of HTML is interpreted. */
export const escapeLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
export const createControls = (...controls) => createElement("div", { className: "controls" }, ...controls);

export class ChartContext {
  constructor(experiment, source, focusedName) {
    const { data, route, series, variables } = experiment;
    Object.assign(this, { experiment, source, focusedName, data, route, series, variables, allPlants: experiment.plants, plants: experiment.listPlants() });
    this.timeColumn = series.timeColumn;
    this.hasDays = Object.keys(series.scans).length > 0;
    this.groupColumn = this.getChoice("group", series.groupColumns);
    const measuredPlants = this.plants.filter((plant) => plant.status !== "failed");
    /** The charts' unit: that of most of the filtered plants. */
    this.unit = 2 * measuredPlants.filter((plant) => plant.unit === "cm").length >= measuredPlants.length ? "cm" : "input";
    const datedPlants = this.plants.filter((plant) => this.getTime(plant) !== undefined);
    this.plantsByTime = new Map([...Map.groupBy(datedPlants, (plant) => this.getTime(plant))].sort(([a], [b]) => this.compareTimes(a, b)));
    // The default is the last of the dates that have the most scans.
    const [fullestTime] = [...this.plantsByTime].reduce((best, entry) => (entry[1].length >= best[1].length ? entry : best), [undefined, []]);
    this.time = this.getChoice("date", [...this.plantsByTime.keys()], fullestTime);
  }

  /** Return the one of `options` that the route's `key` names, or else `fallback`. */
  getChoice(key, options, fallback = options[0]) {
    return options.find((option) => String(option) === this.route.get(key)) ?? fallback;
  }

  /** Create a select of `options` that sets the route's `key`. */
  createChoice(label, key, options, value, getText = String) {
    return createSelect(label, options.map((option) => [option, getText(option)]), value, (option) => this.route.replace({ [key]: String(option) }));
  }

  createGroupChoice() {
    return this.groupColumn && this.createChoice("Group by", "group", this.series.groupColumns, this.groupColumn);
  }

  createDateChoice() {
    return this.time !== undefined && this.createChoice(this.timeColumn, "date", [...this.plantsByTime.keys()], this.time, (time) => this.getTimeLabel(time));
  }

  openPlant(plant) {
    this.route.navigate({ plant: plant.plant, organ: "", queue: "" });
  }

  /** Return the time by which `plant` is pooled: its day, or its label if the labels are not days. */
  getTime(plant) {
    return this.hasDays ? this.experiment.getScan(plant).pooledDay : plant[this.timeColumn] || undefined;
  }

  getTimeLabel(time) {
    return this.plantsByTime.get(time)[0][this.timeColumn];
  }

  compareTimes(a, b) {
    return this.hasDays ? a - b : collator.compare(a, b);
  }

  /** Return the plants of the selected date, and those without a date, which a chart then names as omitted. */
  listPlantsOnDate() {
    return this.plants.filter((plant) => [this.time, undefined].includes(this.getTime(plant)));
  }

  /** Return [escaped group, its `rows`, its colour] for each group in `rows`. */
  splitByGroup(rows) {
    const { groupColumn } = this, groups = getDistinctValues(groupColumn, this.allPlants);
    const getGroup = (row) => (groupColumn ? row[groupColumn] || `no ${groupColumn}` : "all");
    return [...Map.groupBy(rows, getGroup)].sort(([a], [b]) => collator.compare(a, b)).map(([group, members]) =>
      [escapeLabel(group), members, GROUP_COLORS[groupColumn ? groups.indexOf(group) % GROUP_COLORS.length : 0] ?? UNGROUPED_COLOR]);
  }

  /** Split `allRows` into the `rows` that a chart of `key` can show, and the [reason, name] of each `omitted` one. */
  selectRows(allRows, key, variable, needsSubject = false) {
    const rows = [], omitted = [];
    for (const row of allRows) {
      const [reason] = Object.entries({
        "failed": row.status === "failed",
        [`no ${this.timeColumn}`]: this.timeColumn && row.plant && this.getTime(row) === undefined,
        "ambiguous subject": needsSubject && !row.subject,
        "not measured": (row[key] ?? null) === null,
        "in another unit": getUnitLabel(variable, row.unit) !== getUnitLabel(variable, this.unit),
      }).find(([, applies]) => applies) ?? [];
      if (reason) omitted.push([reason, row.plant ?? row.subject]);
      else rows.push(row);
    }
    return { rows, omitted };
  }
}
