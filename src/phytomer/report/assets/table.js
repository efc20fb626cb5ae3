// Sortable tables whose headers and rows work by keyboard.
import { appendInChunks, createButton, createElement, preserveFocus } from "report/dom.js";
import { collator, formatQuantity, formatValue, getUnitLabel } from "report/format.js";

/** Return `rows` sorted by `sort`: a column's key, after "-" if descending. Missing values are last. */
export function sortRows(rows, sort, variables) {
  const sign = sort.startsWith("-") ? -1 : 1, key = sort.slice(sign < 0);
  if (!variables[key]) return rows;
  const isMissing = (row) => (row[key] ?? "") === "";
  const compareUnits = (a, b) => collator.compare(getUnitLabel(variables[key], a.unit), getUnitLabel(variables[key], b.unit));
  return rows.toSorted((a, b) => isMissing(a) - isMissing(b) || compareUnits(a, b) ||
    sign * (typeof a[key] === "number" ? a[key] - b[key] : collator.compare(a[key], b[key])));
}

/** A table with one tab stop among its rows; the arrow keys, Home and End move it. */
export class Table {
  element = createElement("table");
  #rowElements = new Map();

  /**
   * `columns` are {key, title, variable, renderCell?, className?}, and `getId` identifies a row.
   * `onActivate(row, event)` follows a click, Enter or Space, and `onMove(row)` an arrow key.
   * `onSort(sort)` replaces the table's own sorting. Unless `isRenderedWhole`, rows far below `currentId` follow the first paint.
   */
  constructor({ label, columns, rows, getId, sort = "", currentId, isRenderedWhole = true, onSort, onActivate, onMove }) {
    Object.assign(this, { columns, rows, getId, sort, isRenderedWhole, onSort, onActivate, onMove, selectedIds: [] });
    this.element.setAttribute("aria-label", label);
    this.element.classList.toggle("interactive", Boolean(onActivate));
    this.#render(currentId);
  }

  /** Mark the rows `ids` as selected, and scroll to the last of them. */
  select(ids) {
    this.selectedIds = ids;
    for (const [id, element] of this.#rowElements) element.setAttribute("aria-selected", ids.includes(id));
    this.#rowElements.get(ids.at(-1))?.scrollIntoView({ block: "nearest" });
  }

  /** Return the row at `offset` from the row `id` in the displayed order; the first if there is no such id. */
  getAdjacentRow(id, offset) {
    const index = this.sortedRows.findIndex((row) => this.getId(row) === id);
    return this.sortedRows[index < 0 ? 0 : index + offset];
  }

  #render(currentId) {
    this.sortedRows = sortRows(this.rows, this.sort, Object.fromEntries(this.columns.map(({ key, variable }) => [key, variable])));
    const units = [...new Set(this.rows.map((row) => row.unit))];
    // If the rows' units differ, each cell names its own.
    const unitLabels = this.columns.map(({ variable }) => [...new Set(units.map((unit) => getUnitLabel(variable, unit)))]);
    const headers = this.columns.map((column, index) => this.#createHeader(column, unitLabels[index].length > 1 ? "" : unitLabels[index][0]));
    const body = createElement("tbody");
    const currentIndex = Math.max(this.sortedRows.findIndex((row) => this.getId(row) === currentId), 0);
    this.#rowElements.clear();
    appendInChunks(body, this.sortedRows, (row) => this.#createRow(row, unitLabels), this.isRenderedWhole ? Infinity : currentIndex);
    if (this.onActivate && body.children.length) body.children[currentIndex].tabIndex = 0;
    preserveFocus(this.element, () => this.element.replaceChildren(createElement("thead", {}, createElement("tr", {}, ...headers)), body));
  }

  #createHeader({ key, title, variable, className = "" }, unitLabel) {
    const button = createButton(title, () => {
      this.sort = this.sort === key ? `-${key}` : key;
      if (this.onSort) return this.onSort(this.sort);
      this.#render();
      this.select(this.selectedIds);
    }, { name: `sort ${key}`, title: variable.method });
    button.append(createElement("small", {}, unitLabel || "\u00a0"));
    const direction = { [key]: "ascending", [`-${key}`]: "descending" }[this.sort] ?? "none";
    return createElement("th", { scope: "col", className, "aria-sort": direction }, button);
  }

  #createRow(row, unitLabels) {
    const cells = this.columns.map(({ key, variable, renderCell, className = "" }, index) => {
      const content = renderCell?.(row) ?? (unitLabels[index].length > 1 ? formatQuantity(row, key, variable) : formatValue(row[key]));
      return createElement("td", { className, title: (row[key] === null && row.note) || "" }, content);
    });
    const element = createElement("tr", {}, ...cells);
    this.#rowElements.set(this.getId(row), element);
    if (!this.onActivate) return element;
    element.setAttribute("name", `row ${this.getId(row)}`);
    return Object.assign(element, {
      tabIndex: -1,
      onclick: (event) => this.onActivate(row, event),
      onkeydown: (event) => this.#handleKey(event, row, element),
      onfocus: () => {
        element.parentNode.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
        element.tabIndex = 0;
      },
    });
  }

  #handleKey(event, row, element) {
    const siblings = element.parentNode.children;
    const target = { ArrowUp: element.previousSibling, ArrowDown: element.nextSibling, Home: siblings[0], End: element.parentNode.lastChild }[event.key];
    if (["Enter", " "].includes(event.key)) this.onActivate(row, event);
    else if (target === undefined || event.shiftKey) return;
    else if (target) {
      target.focus();
      // With Ctrl the focus moves alone, so that Ctrl+Space can add a row to the selection.
      if (!event.ctrlKey && !event.metaKey) this.onMove?.(this.sortedRows[target.sectionRowIndex]);
    }
    event.preventDefault();
  }
}
