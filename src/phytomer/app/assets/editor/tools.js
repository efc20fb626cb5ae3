// The editing tools: each collects clicks, by mouse or by keyboard, until it has an edit to submit.
import { CLASS_LABELS } from "app/editor/dialogs.js";
import { describeLasso } from "app/editor/frames.js";
import { createButton, createElement, createSelect, setChildren } from "report/dom.js";
import { getOrganName } from "report/viewer/organ_panel.js";

const CURSOR_STEP = 8, FAST_CURSOR_STEP = 32, MARK_RADIUS = 6, MARK_COLOR = "#e0218a";
const CURSOR_MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export class ToolController {
  activeName = null;
  #banner = createElement("div", { id: "tool-hint", role: "status", hidden: true });
  /** The first tip of a split, as an index into the displayed points. */
  #firstTip = null;
  /** The lasso's vertices and the keyboard's cursor, in the view's pixels. */
  #polygon = [];
  #cursor = null;
  #lassoOptions = { target: "not_plant", isWithinSelection: false };

  /** By tool: `getHint()`, `pick(row, displayIndex)`, and `submitSelection(organs)` if a selection can complete it. */
  definitions = {
    merge: {
      getHint: ([first]) => (first ? `Click the organ to merge with ${getOrganName(first)}` : "Click the first of the organs to merge"),
      pick: (row) => row && this.#extendSelection(row),
      submitSelection: (organs) => organs.length > 1 && (() => this.page.submitEdit({ kind: "merge", points: organs.map((row) => row.point) })),
    },
    split: {
      getHint: () => (this.#firstTip === null ? "Click the tip of one of the two joined organs" : "Click the other organ's tip"),
      pick: (_, index) => {
        if (index === undefined) return;
        if (this.#firstTip === null) this.#firstTip = index;
        else this.#submitClicks("split", [this.#firstTip, index]);
      },
    },
    add: {
      getHint: () => `Click the missed ${this.page.data.classes[0]}, near its tip`,
      pick: (_, index) => index !== undefined && this.#submitClicks("add", [index]),
    },
    class: {
      getHint: () => "Click the organ whose class is wrong",
      pick: (row) => row && this.#extendSelection(row),
      submitSelection: (organs) => organs.length > 0 && (() => this.page.chooseClass(organs)),
    },
    track: {
      getHint: () => "Click the leaf whose number is wrong",
      pick: (row) => row && this.panel.select([row.instance], { isFocused: false }),
      submitSelection: (organs) => organs.length === 1 && Boolean(organs[0].track_id) && (() => this.page.chooseTrack(organs[0])),
    },
    lasso: { getHint: () => "Draw round points, at any depth.", pick: () => {} },
  };

  constructor(page) {
    Object.assign(this, { page, panel: page.panel, view: page.panel.view });
    this.view.element.append(this.#banner);
    this.view.drawOverlay = (context) => this.#drawMarks(context);
    // In the capture phase, so that the view does not also rotate.
    for (const type of ["pointerdown", "pointermove", "pointerup"]) this.view.element.addEventListener(type, (event) => this.#traceLasso(event), true);
  }

  toggleTool(name) {
    const wasActive = this.activeName === name;
    this.deactivate();
    if (wasActive) return;
    if (this.panel.showsBranches) this.panel.setColorMode("organ");
    this.activeName = name;
    this.#lassoOptions = { target: "not_plant", isWithinSelection: false };
    this.panel.interceptPick = (row, index) => {
      this.definitions[name].pick(row, index);
      this.#advance();
    };
    this.view.canvas.focus();
    this.#advance();
  }

  deactivate() {
    if (!this.activeName) return;
    if (this.#banner.contains(document.activeElement)) this.view.canvas.focus();
    [this.activeName, this.panel.interceptPick, this.#firstTip, this.#polygon, this.#cursor] = [null, null, null, [], null];
    this.#render();
  }

  /** Act on `shortcut` while a tool is active. Returns whether it was the tool's. */
  handleShortcut(shortcut, event) {
    if (!this.activeName) return false;
    const move = CURSOR_MOVES[shortcut.replace("Ctrl+", "")], isLasso = this.activeName === "lasso";
    if (shortcut === "Escape") this.deactivate();
    else if (move) this.#moveCursor(move, shortcut.startsWith("Ctrl+") ? FAST_CURSOR_STEP : CURSOR_STEP);
    else if (event.target !== this.view.canvas || !this.#cursor || ![" ", "Enter"].includes(shortcut)) return false;
    else if (!isLasso) this.panel.pickPoint(this.view.pickPoint(...this.#cursor));
    else if (shortcut === " ") this.#polygon.push(this.#cursor);
    else this.#submitLasso();
    this.view.requestFrame();
    return true;
  }

  #moveCursor(direction, step) {
    const { size } = this.view;
    this.#cursor = size.map((length, axis) => Math.min(Math.max((this.#cursor?.[axis] ?? length / 2) + step * direction[axis], 0), length));
    this.view.canvas.focus();
  }

  #extendSelection(row) {
    this.panel.select([...new Set([...this.panel.selection, row.instance])], { isFocused: false });
  }

  /** Complete the active tool if the selection suffices; otherwise show its next hint. */
  #advance() {
    const submit = this.definitions[this.activeName]?.submitSelection?.(this.panel.getSelectedOrgans());
    if (!submit) return this.#render();
    this.deactivate();
    submit();
  }

  #submitClicks(kind, displayIndices) {
    this.deactivate();
    this.page.submitEdit({ kind, points: displayIndices.map((index) => this.panel.cloud.indices?.[index] ?? index) });
  }

  #traceLasso(event) {
    const isStart = event.type === "pointerdown" && event.button === 0 && !event.shiftKey && event.target === this.view.canvas;
    if (this.activeName !== "lasso" || !(isStart || this.isTracing)) return;
    event.stopPropagation();
    if (isStart) {
      this.view.canvas.setPointerCapture(event.pointerId);
      this.#polygon = [];
    }
    this.#polygon.push([event.offsetX, event.offsetY]);
    this.isTracing = event.type !== "pointerup";
    if (!this.isTracing) this.#submitLasso();
    this.view.requestFrame();
  }

  #submitLasso() {
    const polygon = this.#polygon.splice(0), { target, isWithinSelection } = this.#lassoOptions;
    if (polygon.length < 3) return;
    const selectedPoints = this.panel.getSelectedOrgans().map((row) => row.point);
    const visibleOrganPoints = this.view.isBackgroundHidden ? this.panel.organs.map((row) => row.point) : [];
    const within = isWithinSelection && target !== "selection" ? selectedPoints : visibleOrganPoints;
    const lasso = { ...describeLasso(this.view, this.page.displayFrame, polygon), within };
    this.deactivate();
    this.page.submitEdit({ kind: "lasso", lasso, ...(target === "selection" ? { points: selectedPoints } : { organ_class: target }) });
  }

  #createLassoControls(organs) {
    const options = this.#lassoOptions, [primaryClass] = this.page.data.classes;
    const targets = [["not_plant", CLASS_LABELS.not_plant], ["stem", CLASS_LABELS.stem], [primaryClass, `A new ${primaryClass}`]];
    if (organs.length === 1) targets.push(["selection", `Part of ${getOrganName(organs[0])}`]);
    const checkbox = createElement("input", { type: "checkbox", onchange: () => (options.isWithinSelection = checkbox.checked) });
    return [
      createSelect("They become", targets, options.target, (target) => (options.target = target)),
      organs.length && createElement("label", {}, checkbox, "Only from the selection"),
    ];
  }

  #render() {
    const tool = this.definitions[this.activeName], organs = tool ? this.panel.getSelectedOrgans() : [];
    this.#banner.hidden = !tool;
    this.view.element.dataset.tool = this.activeName ?? "";
    if (tool) {
      setChildren(this.#banner, createElement("span", {}, tool.getHint(organs)), ...(this.activeName === "lasso" ? this.#createLassoControls(organs) : []),
        createButton("Cancel", () => this.deactivate(), { shortcut: "Escape" }));
    }
    this.page.renderButtons();
    this.view.requestFrame();
  }

  #drawMarks(context) {
    Object.assign(context, { strokeStyle: MARK_COLOR, lineWidth: 2 });
    context.beginPath();
    for (const vertex of this.#polygon) context.lineTo(...vertex);
    context.closePath();
    if (this.#cursor) {
      const [x, y] = this.#cursor;
      context.rect(x - 2 * MARK_RADIUS, y, 4 * MARK_RADIUS, 0);
      context.rect(x, y - 2 * MARK_RADIUS, 0, 4 * MARK_RADIUS);
    }
    if (this.#firstTip !== null) {
      const [x, y] = this.view.locatePoint(this.#firstTip);
      context.moveTo(x + MARK_RADIUS, y);
      context.arc(x, y, MARK_RADIUS, 0, 2 * Math.PI);
    }
    context.stroke();
  }
}
