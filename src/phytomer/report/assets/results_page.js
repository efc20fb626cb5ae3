// The overview of an experiment: its tabs, its filter, the gallery, the table and the plot maps.
import { ChartContext } from "report/charts/context.js";
import { createDistributionsTab } from "report/charts/distributions.js";
import { purgeCharts } from "report/charts/figure.js";
import { createGroupsTab, createTimeTab } from "report/charts/groups.js";
import { createGrowthTab } from "report/charts/growth.js";
import { createSubjectsTab } from "report/charts/subjects.js";
import { appendInChunks, createButton, createElement, preserveFocus, setChildren } from "report/dom.js";
import { createBadge, formatCount, formatPercentage, formatQuantity, formatReason, STATUS_LABELS } from "report/format.js";
import { Table } from "report/table.js";

const COUNT_NOUNS = { leaf_count: ["leaf", "leaves"], silique_count: ["silique"] };
const hasSeries = ({ series }) => series.subjects.some((row) => row.date_count > 1);
const TABS = {
  gallery: { title: "Gallery", create: createGallery },
  table: { title: "Table", create: createPlantTable },
  distributions: { title: "Distributions", create: createDistributionsTab },
  groups: { title: "Groups", create: createGroupsTab, isAvailable: ({ series }) => series.groupColumns.length },
  time: { title: "Over time", create: createTimeTab, isAvailable: ({ series }) => series.timeColumn },
  growth: { title: "Growth", create: createGrowthTab, isAvailable: hasSeries },
  subjects: { title: "Subjects", create: createSubjectsTab, isAvailable: hasSeries },
  map: { title: "Map", create: createMaps, isAvailable: ({ data }) => data.maps.length },
};

export class ResultsPage {
  #tabList = createElement("div", { role: "tablist", "aria-label": "Views" });
  #totals = createElement("div", { id: "totals" });
  #content = createElement("div", { className: "content", role: "tabpanel" });
  #search = createElement("input", { id: "search", type: "search", placeholder: "Filter by name, status, group or reason", "aria-label": "Filter plants" });
  #listKey = null;
  #subtitle = createElement("p", { className: "muted" });
  element = createElement("main", { className: "results" },
    createElement("div", { className: "summary" }, this.#totals, this.#subtitle),
    createElement("nav", {}, this.#tabList, this.#search), this.#content);

  /** `source` loads images and plants; see `OfflineSource`. */
  constructor(route, source) {
    Object.assign(this, { route, source });
    this.#search.oninput = () => route.replace({ filter: this.#search.value });
    this.#tabList.onkeydown = ({ key, target }) => {
      const tab = { ArrowLeft: target.previousSibling, ArrowRight: target.nextSibling }[key];
      tab?.focus();
      tab?.click();
    };
  }

  /** Show `experiment` as the route says. The plant `focusedName`, if any, gets the focus. */
  render(experiment, focusedName) {
    const { route } = this, context = new ChartContext(experiment, this.source, focusedName);
    const keys = Object.keys(TABS).filter((key) => !TABS[key].isAvailable || TABS[key].isAvailable(experiment));
    const activeKey = keys.includes(route.get("tab")) ? route.get("tab") : keys[0];
    // New results for the same list keep its scroll position, so all of it is rendered at once.
    const listKey = JSON.stringify([activeKey, route.get("filter"), route.get("sort")]);
    const scrollTop = listKey === this.#listKey ? this.#content.scrollTop : 0;
    [this.#listKey, context.isRenderedWhole] = [listKey, scrollTop > 0];
    if (this.#search.value !== route.get("filter")) this.#search.value = route.get("filter");
    this.#subtitle.textContent = experiment.data.subtitle;
    purgeCharts(this.#content);
    preserveFocus(this.element, () => {
      setChildren(this.#totals, ...this.#createTotals(experiment));
      setChildren(this.#tabList, ...keys.map((key) => createButton(TABS[key].title, () => route.navigate({ tab: key }),
        { role: "tab", name: `tab ${key}`, "aria-selected": key === activeKey })));
      const section = createElement("section", { id: activeKey });
      setChildren(section, ...(context.plants.length ? TABS[activeKey].create(context) : [this.#createEmptyNote()]));
      this.#content.replaceChildren(section);
    });
    this.#content.scrollTop = scrollTop;
    if (focusedName) this.#content.querySelector(`[name="${CSS.escape(`row ${focusedName}`)}"]`)?.focus();
  }

  #createTotals(experiment) {
    const { route } = this, queue = experiment.listQueue();
    const startReview = () => route.navigate({ plant: queue[0].plant, queue: "1", organ: "" });
    const filters = Object.entries(STATUS_LABELS).map(([status, label]) => {
      const count = experiment.plants.filter((plant) => plant.status === status).length, isActive = route.get("filter") === label;
      return count && createButton(`${count} ${label}`, () => route.replace({ filter: isActive ? "" : label }),
        { className: `status ${status}`, name: `filter ${status}`, "aria-pressed": isActive, title: "Show only these" });
    });
    return [
      createElement("h2", {}, formatCount(experiment.plants.length, "plant")), ...filters,
      createButton(queue.length ? `Review ${queue.length}` : "Nothing to review", startReview,
        { id: "review", name: "review", className: "primary", disabled: !queue.length, title: "Go through the plants to check, then the others, least confident first" }),
    ];
  }

  #createEmptyNote() {
    const clearFilter = () => {
      this.#search.focus();
      this.route.replace({ filter: "" });
    };
    return createElement("p", { className: "empty" }, `No plant matches “${this.route.get("filter")}”.`, createButton("Clear the filter", clearFilter));
  }
}

function createGallery(context) {
  const createCard = (plant) => {
    const hasFailed = plant.status === "failed";
    const thumbnail = hasFailed
      ? createElement("span", { className: "placeholder" }, "no result")
      : createElement("img", { loading: "lazy", alt: "", src: context.source.getImageUrl(plant) });
    const counts = Object.keys(COUNT_NOUNS).filter((key) => Number.isInteger(plant[key])).map((key) => formatCount(plant[key], ...COUNT_NOUNS[key]));
    const summary = hasFailed ? "" : [...counts, `height ${formatQuantity(plant, "height", context.variables.height)}`].join(" · ");
    return createElement("button", { className: "card", name: `row ${plant.plant}`, onclick: () => context.openPlant(plant) }, thumbnail,
      createElement("b", {}, ...plant.plant.split(/(?<=[_/])/).flatMap((part) => [part, createElement("wbr")])), createBadge(plant),
      createElement("small", {}, summary), plant.status !== "corrected" && createElement("small", { className: "reason", title: formatReason(plant) }, formatReason(plant)));
  };
  const cards = createElement("div", { className: "cards" });
  const focusedIndex = Math.max(context.plants.findIndex((plant) => plant.plant === context.focusedName), 0);
  appendInChunks(cards, context.plants, createCard, context.isRenderedWhole ? Infinity : focusedIndex);
  return [cards];
}

function createPlantTable(context) {
  const { variables, data, route } = context;
  const hasValues = (key) => context.allPlants.some((plant) => (plant[key] ?? "") !== "");
  const columns = [
    { key: "plant", title: "Plant", className: "text" },
    { key: "status", title: "Status", className: "text", renderCell: createBadge },
    hasValues("message") && { key: "message", title: "Reason", className: "text reason", renderCell: formatReason },
    hasValues("confidence") && { key: "confidence", renderCell: (plant) => formatPercentage(plant.confidence) },
    ...data.groups.map((key) => ({ key, className: "text" })),
    ...data.traits.map((key) => ({ key })),
  ].filter(Boolean).map((column) => ({ title: variables[column.key].trait, variable: variables[column.key], ...column }));
  return [new Table({
    label: "Plants", columns, rows: context.plants, getId: (plant) => plant.plant, sort: route.get("sort"), currentId: context.focusedName,
    isRenderedWhole: context.isRenderedWhole, onSort: (sort) => route.replace({ sort }), onActivate: (plant) => context.openPlant(plant),
  }).element];
}

/** Create each plot's map, with a marker for each plant at its position, in fractions of the image. */
function createMaps(context) {
  return context.data.maps.map((plotMap) => {
    const positions = plotMap.marks;
    const markers = context.plants.filter((plant) => Object.hasOwn(positions, plant.plant)).map((plant) => {
      const marker = createButton(String(Number(plant.plant.split("/").at(-1))), () => context.openPlant(plant),
        { className: `status ${plant.status}`, name: `row ${plant.plant}`, title: `${plant.plant}: row ${plant.row}, place ${plant.place}` });
      [marker.style.left, marker.style.top] = positions[plant.plant].map((fraction) => `${100 * fraction}%`);
      return marker;
    });
    const map = createElement("div", { className: "plot" },
      createElement("img", { alt: "The plot from above", src: context.source.getImageUrl(plotMap) }), ...markers);
    // A small plot fits the window; a large one is enlarged so that its markers do not overlap.
    map.style.maxWidth = `max(62vh, ${Math.ceil(70 * Math.sqrt(Object.keys(positions).length))}px)`;
    return createElement("figure", {}, createElement("h3", {}, plotMap.plot), map);
  });
}
