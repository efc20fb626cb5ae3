// The 3D view beside the table of organs or branches, with one selection in both.
import { createButton, createElement, createSelect, preserveFocus, setChildren } from "report/dom.js";
import { formatPercentage } from "report/format.js";
import { Table } from "report/table.js";
import { decodeCloud, decodeLabels } from "report/viewer/cloud.js";
import { CloudView } from "report/viewer/cloud_view.js";
import { computePointColors, CONFIDENCE_COLORS, formatColor, getBranchColor, getOrganColor, listColorModes } from "report/viewer/colors.js";

const BRANCH_TITLES = { order: "Order", length: "Length", angle: "Angle", raceme_length: "Raceme", silique_count: "Siliques" };
const getShortTitle = (key) => key[0].toUpperCase() + key.slice(1).split("_")[0];
const getBranchName = (row) => (row.order ? `branch ${row.branch}` : "main stem");

export function getOrganName(row) {
  if (row.organ === "silique") return `silique ${row.instance - 1}`;
  return row.track_id || row.rank ? `leaf ${row.track_id ?? row.rank}` : row.organ;
}

export class OrganPanel {
  /** The selected instance numbers, or branch numbers while the colour mode is "branch". */
  selection = [];
  /** If set, it gets each click as `(row, pointIndex)` instead of the selection; either may be undefined. */
  interceptPick = null;
  controls = createElement("div", { className: "view-controls" });
  tableContainer = createElement("div", { id: "organs" });
  sidebar = createElement("div", { className: "sidebar" }, this.tableContainer);
  #isBackgroundHidden = false;

  constructor({ onSelect = () => {}, onColorMode = () => {} } = {}) {
    Object.assign(this, { onSelect, onColorMode });
    this.view = new CloudView({ onPick: (index, event) => this.pickPoint(index, event), describePoint: (index) => this.#describePoint(index) });
    this.view.element.append(this.controls);
    this.element = createElement("div", { className: "viewer" }, this.view.element, this.sidebar);
  }

  clear() {
    Object.assign(this, { cloud: null, table: null, selection: [] });
    this.view.showPlaceholder("Loading…");
    this.controls.replaceChildren();
    this.tableContainer.replaceChildren();
  }

  /** Show a plant's `data`, from `describe_plant_view`. `metadata` is from `build_column_metadata`. */
  show(data, metadata, { colorMode = "", sort = "" } = {}) {
    Object.assign(this, { metadata, colorMode, table: { sort }, selection: [], cloud: decodeCloud(data) });
    this.view.setCloud(this.cloud);
    this.#setTables(data);
  }

  /** Show new labels and tables for the same points, without moving the camera. */
  update(data) {
    Object.assign(this.cloud, decodeLabels(data.labels, this.cloud.count));
    this.#setTables(data);
  }

  get showsBranches() {
    return this.colorMode === "branch";
  }

  /** Return the rows of the selected organs. */
  getSelectedOrgans() {
    return this.showsBranches ? [] : this.selection.map((id) => this.#findRow(id));
  }

  /** Select the rows `ids`. Unless `isFocused` is false, the camera goes to them. */
  select(ids, { isFocused = true, isRotated = false } = {}) {
    this.selection = ids.filter((id) => this.#findRow(id));
    this.#renderSelection();
    if (isFocused) this.view.focusSelection(isRotated);
    this.onSelect(this.selection);
  }

  setColorMode(mode) {
    const selection = (mode === "branch") === this.showsBranches ? this.selection : [];
    this.colorMode = mode;
    this.render();
    this.select(selection, { isFocused: false });
    this.onColorMode(mode);
  }

  resetView() {
    if (this.cloud) this.select([]);
    this.view.resetCamera();
  }

  /** Act on `shortcut`, from `getShortcut`. Returns whether it is one of the panel's. */
  handleShortcut(shortcut) {
    const offset = { ArrowUp: -1, ArrowDown: 1 }[shortcut];
    if (shortcut === "r") this.resetView();
    else if (shortcut === "b" && this.cloud) this.#toggleBackground();
    else if (offset && this.cloud && this.table) {
      const row = this.table.getAdjacentRow(this.selection.at(-1), offset);
      if (row) this.select([this.#getId(row)], { isRotated: true });
    } else return this.view.handleShortcut(shortcut);
    return true;
  }

  /** Handle a click on the point `index`, or beside the cloud if that is -1. */
  pickPoint(index, event = {}) {
    const row = index < 0 ? undefined : this.#findRow(this.#getLabels()[index]);
    if (this.interceptPick) this.interceptPick(row, index < 0 ? undefined : index);
    else if (row) this.#toggleRow(row, event, false);
    else this.select([]);
  }

  /** Rebuild the controls, the table and the colours from the current rows. */
  render() {
    const modes = listColorModes(this.cloud, this.organs);
    if (!modes.some(([mode]) => mode === this.colorMode)) this.colorMode = modes[0][0];
    this.selection = this.selection.filter((id) => this.#findRow(id));
    this.colors = computePointColors(this.cloud, this.organs, this.colorMode, this.metadata.palette);
    const hasBackground = this.organs.length > 0 && this.cloud.instance.includes(0);
    this.view.isBackgroundHidden = hasBackground && this.#isBackgroundHidden;
    const backgroundBox = createElement("input", { type: "checkbox", name: "background", checked: !this.#isBackgroundHidden, onchange: () => this.#toggleBackground() });
    preserveFocus(this.element, () => {
      setChildren(this.controls,
        modes.length > 1 && createSelect("Colour by", modes, this.colorMode, (mode) => this.setColorMode(mode)),
        this.colorMode === "confidence" && createConfidenceLegend(),
        hasBackground && createElement("label", { title: "Show the points that are not plant (B)" }, backgroundBox, "Background"),
        createButton("Reset view", () => this.resetView(), { name: "reset", shortcut: "R" }));
      this.table = this.organs.length ? this.#createTable() : null;
      setChildren(this.tableContainer, this.table?.element);
    });
    this.#renderSelection();
  }

  #toggleBackground() {
    this.#isBackgroundHidden = !this.#isBackgroundHidden;
    this.render();
  }

  #setTables({ organs, branches, centerlines }) {
    Object.assign(this, { organs, branches, centerlines });
    this.render();
  }

  #getId = (row) => (this.showsBranches ? row.branch : row.instance);
  #getRows = () => (this.showsBranches ? this.branches : this.organs);
  #getLabels = () => (this.showsBranches ? this.cloud.branch : this.cloud.instance);
  #getName = (row) => (this.showsBranches ? getBranchName(row) : getOrganName(row));
  #findRow = (id) => this.#getRows().find((row) => this.#getId(row) === id);

  #describePoint(index) {
    const row = this.#findRow(this.#getLabels()[index]);
    if (row) return this.#getName(row);
    return this.organs.length ? (this.cloud.instance[index] ? "no branch" : "not plant") : "";
  }

  #toggleRow(row, { ctrlKey, metaKey, shiftKey }, isRotated) {
    const id = this.#getId(row), others = this.selection.filter((other) => other !== id), wasSelected = others.length < this.selection.length;
    if (ctrlKey || metaKey || shiftKey) this.select(wasSelected ? others : [...others, id], { isFocused: false });
    else this.select([id], { isRotated });
  }

  #renderSelection() {
    const { selection, cloud } = this, labels = this.#getLabels();
    let isSelected = null;
    if (selection.length) {
      const isLabelSelected = new Uint8Array(2 ** 16);
      for (const id of selection) isLabelSelected[id] = 1;
      isSelected = new Uint8Array(cloud.count);
      for (let index = 0; index < cloud.count; index++) isSelected[index] = isLabelSelected[labels[index]];
    }
    const hasLines = !["branch", "scan"].includes(this.colorMode);
    const lines = Object.entries(this.centerlines).filter(([id]) => hasLines && (!isSelected || selection.includes(Number(id))));
    this.view.setAppearance(this.colors, isSelected, lines.map(([, line]) => line));
    this.view.element.dataset.selected = selection.join(",");
    this.table?.select(selection);
  }

  #createTable() {
    const { palette, organTraits } = this.metadata, variables = this.metadata.variables[this.showsBranches ? "branches" : "organs"];
    const renderName = (row) => {
      const swatch = createElement("span", { className: "swatch" });
      swatch.style.background = formatColor(this.showsBranches ? getBranchColor(palette, row.branch) : getOrganColor(row, this.colorMode, palette, Boolean(this.cloud.branch)));
      return createElement("span", { title: this.showsBranches ? "" : `instance ${row.instance}` }, swatch, this.#getName(row));
    };
    const hasConfidence = !this.showsBranches && this.organs.some((row) => typeof row.confidence === "number");
    const titles = this.showsBranches ? Object.entries(BRANCH_TITLES) : organTraits.filter((key) => key !== "confidence").map((key) => [key, getShortTitle(key)]);
    const columns = [
      { key: this.showsBranches ? "branch" : "instance", title: this.showsBranches ? "Branch" : "Organ", className: "text", renderCell: renderName },
      hasConfidence && { key: "confidence", title: "Confidence", renderCell: (row) => formatPercentage(row.confidence) },
      ...titles.map(([key, title]) => ({ key, title })),
    ].filter(Boolean).map((column) => ({ ...column, variable: variables[column.key] }));
    // Leaves are listed by the numbers in their names, which an edit makes differ from their instances' order.
    const getOrder = (row) => (row.organ === "stem" ? 0 : (row.track_id ?? row.rank ?? 2 ** 16 + this.#getId(row)));
    return new Table({
      label: this.showsBranches ? "Branches" : "Organs", columns, rows: this.#getRows().toSorted((a, b) => getOrder(a) - getOrder(b)),
      getId: this.#getId, sort: this.table?.sort,
      onActivate: (row, event) => (this.interceptPick ? this.interceptPick(row) : this.#toggleRow(row, event, true)),
      onMove: (row) => this.interceptPick || this.select([this.#getId(row)], { isRotated: true }),
    });
  }
}

function createConfidenceLegend() {
  const ramp = createElement("span", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${CONFIDENCE_COLORS.map(formatColor)})`;
  return createElement("small", {}, "0%", ramp, "100%");
}
