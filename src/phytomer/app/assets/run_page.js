// The Run screen: the form, beside a preview of the inputs that it finds.
import { callApi } from "app/api.js";
import { choosePaths } from "app/file_chooser.js";
import { createButton, createElement, createSelect, setChildren } from "report/dom.js";
import { formatCount } from "report/format.js";

const JOBS = [
  ["segment", "Measure stem and leaves"], ["count", "Count siliques"], ["split", "Cut plots into single plants"],
  ["reconstruct", "Only make clouds from footage"], ["measure", "Measure labelled clouds"],
];
const UNIT_NAMES = { mm: "Millimetres", cm: "Centimetres", m: "Metres", ft: "Feet", "us-ft": "US survey feet" };
const PREVIEW_DELAY_MILLISECONDS = 250, DRAFT_KEY = "run request";
const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

/** Create a block that shows `command`, with a button that copies it. */
export function createCommandBlock(command) {
  const copyButton = createButton("Copy", () => navigator.clipboard.writeText(command).then(() => (copyButton.textContent = "Copied"), () => {}));
  return createElement("div", { className: "command" }, createElement("small", {}, "The same in a terminal"), createElement("code", { id: "command" }, command), copyButton);
}

export class RunPage {
  #form = createElement("div", { className: "run-form" });
  #inputList = createElement("ul", { className: "input-list" });
  #preview = createElement("div", { className: "run-preview", "aria-live": "polite" });
  #startButton = createButton("Start", () => this.#startRun(), { id: "start", className: "primary", disabled: true });
  #hint = createElement("span", { className: "muted" });
  element = createElement("main", { className: "run" },
    createElement("div", { className: "run-column" }, this.#form, createElement("div", { className: "run-actions" }, this.#startButton, this.#hint,
      createButton("Clear", () => this.#clearForm(), { title: "Empty the form, for another experiment" }))), this.#preview);
  /** The form's rows, each with a function that says whether it applies to the job and its inputs. */
  #conditions = new Map();
  #isPreviewCurrent = false;

  constructor(app, choices) {
    Object.assign(this, { app, choices });
  }

  /** Fill the form from `request`, a `RunRequest`; after a reload, from what the user had entered. */
  setRequest(request) {
    const draft = this.request ? null : JSON.parse(sessionStorage.getItem(DRAFT_KEY));
    this.request = draft?.address === location.pathname && draft.directory === this.app.state.directory ? draft.request : request;
    [this.result, this.#isPreviewCurrent] = [null, false];
    this.#buildForm();
  }

  render() {
    if (!this.#isPreviewCurrent) this.#schedulePreview(0);
    this.#renderStatus();
  }

  #buildForm() {
    const { request, choices } = this, { settings } = request;
    const isJob = (...commands) => commands.includes(request.command), hasFootage = () => Boolean(this.result?.hasFootage);
    const setValue = (target, key) => (value) => {
      target[key] = value;
      this.#schedulePreview(PREVIEW_DELAY_MILLISECONDS);
    };
    const createField = (label, target, key, properties, chooserMode) => {
      const field = createElement("input", { value: target[key] ?? "", "aria-label": label, name: key, spellcheck: false, ...properties });
      field.oninput = () => setValue(target, key)(field.type === "number" && field.value ? Number(field.value) : field.value);
      const choosePath = async () => {
        const [path] = await choosePaths(chooserMode, field.value);
        if (path) setValue(target, key)((field.value = path));
      };
      return createElement("label", {}, createElement("span", {}, label), field, chooserMode && createButton("Choose…", choosePath, { "aria-label": `Choose: ${label}` }));
    };
    const showIf = (condition, row) => {
      this.#conditions.set(row, condition);
      return row;
    };
    const plotBox = createElement("input", { type: "checkbox", checked: Boolean(settings.plot), onchange: () => setValue(settings, "plot")(plotBox.checked) });
    const pathField = createElement("input", { placeholder: "or paste a path and press Enter", "aria-label": "Path of an input", spellcheck: false });
    pathField.onchange = () => {
      this.#addInputs([pathField.value.trim()].filter(Boolean));
      pathField.value = "";
    };
    const lengthField = { type: "number", min: 0, step: "any" };
    this.#conditions.clear();
    setChildren(this.#form,
      createElement("h3", {}, "1. Scans, videos or photos"), this.#inputList,
      createElement("div", { className: "field-row" }, createButton("Add…", async () => this.#addInputs(await choosePaths("inputs")), { id: "add-inputs" }), pathField),
      createElement("h3", {}, "2. What to do"),
      createSelect("Job", JOBS, request.command, setValue(request, "command")),
      showIf(() => isJob("segment"), createSelect("Crop", choices.crops.map((crop) => [crop, capitalize(crop)]), settings.crop, setValue(settings, "crop"))),
      showIf(() => !isJob("reconstruct"), createSelect("Units",
        [["", "As the files say, or unknown"], ...choices.units.map((unit) => [unit, UNIT_NAMES[unit] ?? unit])], settings.units, setValue(settings, "units"))),
      showIf(() => isJob("segment"), createElement("label", {}, createElement("span"), plotBox, "Each scan is a plot of several plants")),
      showIf(hasFootage, createElement("small", {}, "Footage takes its scale from the printed marker, or from one of these:")),
      showIf(() => hasFootage() || settings.plant_height, createField("Plant height, cm", settings, "plant_height", lengthField)),
      showIf(() => hasFootage() || settings.pot_diameter, createField("Pot width, cm", settings, "pot_diameter", lengthField)),
      createElement("h3", {}, "3. Your own columns ", createElement("small", {}, "optional")),
      createField("Spreadsheet", settings, "metadata", { placeholder: "with a column named plant" }, "sheet"),
      createField("Name pattern", settings, "pattern", { placeholder: "such as {date}/{id}" }),
      createElement("h3", {}, "4. Where the results go"),
      createField("Directory", request, "output", { placeholder: "beside the inputs" }, "output"));
    this.#renderInputs();
  }

  #clearForm() {
    this.setRequest({ command: "segment", inputs: [], output: "", settings: {} });
    this.render();
  }

  #addInputs(paths) {
    this.request.inputs = [...new Set([...this.request.inputs, ...paths])];
    this.#renderInputs();
    this.#schedulePreview(0);
  }

  #renderInputs() {
    setChildren(this.#inputList, ...this.request.inputs.map((path) => {
      const removeInput = () => {
        this.request.inputs = this.request.inputs.filter((other) => other !== path);
        this.#addInputs([]);
        this.#form.querySelector("#add-inputs").focus();
      };
      return createElement("li", {}, createElement("span", {}, path), createButton("×", removeInput, { "aria-label": `Remove ${path}` }));
    }));
  }

  #schedulePreview(delay) {
    this.#isPreviewCurrent = true;
    sessionStorage.setItem(DRAFT_KEY, JSON.stringify({ address: location.pathname, directory: this.app.state.directory, request: this.request }));
    clearTimeout(this.timer);
    const timer = (this.timer = setTimeout(async () => {
      if (!this.result && this.request.inputs.length) setChildren(this.#preview, createElement("p", { className: "empty" }, "Searching…"));
      const result = this.request.inputs.length ? await callApi("inputs", this.request).catch((error) => ({ error })) : null;
      if (timer === this.timer) this.#showResult(result);
    }, delay));
    this.#renderStatus();
  }

  #showResult(result) {
    this.result = result;
    setChildren(this.#preview, ...(result ? createPreview(result) : [createWelcome()]));
    this.#form.querySelector("[name=output]").placeholder = result?.output ?? "beside the inputs";
    this.#renderStatus();
  }

  #renderStatus() {
    const { result } = this, { state, experiment } = this.app;
    const isUnfinished = result?.hasResults && result.output === state.directory && !experiment;
    for (const [row, condition] of this.#conditions) row.hidden = !condition();
    this.#startButton.disabled = !result?.count;
    this.#startButton.textContent = isUnfinished ? "Resume" : "Start";
    this.#hint.textContent = result?.hasResults ? `${isUnfinished ? "Finish this run to see its results. " : ""}Finished plants and your corrections are kept.` : "";
  }

  async #startRun() {
    this.#startButton.disabled = true;
    try {
      await this.app.startRun(this.request);
    } catch (error) {
      this.#showResult({ error });
    }
  }
}

function createWelcome() {
  return createElement("div", { className: "welcome" }, createElement("h2", {}, "Measure your plants"),
    createElement("p", {}, "Add a directory of scans, videos or photos. What is found in it appears here before anything runs."),
    createElement("p", {}, "A scan is a point cloud or a mesh, such as PLY, LAS, OBJ or GLB. Photos of one plant go in a directory of their own."),
    createElement("p", {}, "Everything stays on this computer, and your files are not changed."));
}

/** Create the elements for `result`, from `RunRequest.preview_inputs`, or for its `error`. */
function createPreview(result) {
  if (result.error) return [createElement("p", { className: "note failed", role: "alert" }, result.error.message)];
  const createRow = (tag, cells, className = "") =>
    createElement("tr", { className }, ...cells.map((cell) => createElement(tag, { className: "text" }, cell)));
  const rows = result.rows.map(({ name, kind, cells, isExcluded }) =>
    createRow("td", [name, isExcluded ? "excluded" : kind, ...result.columns.map((column) => (Object.hasOwn(cells, column) && cells[column]) || "–")], isExcluded ? "muted" : ""));
  const skipped = Object.entries(result.skipped).map(([reason, count]) => `${reason} (${count})`).join("; ");
  return [
    createElement("h2", { id: "input-count" }, `${formatCount(result.count, "input")} found`),
    ...result.warnings.map((warning) => createElement("p", { className: "note check" }, warning)),
    skipped && createElement("small", {}, `Not read: ${skipped}`),
    createElement("div", { className: "scroll", tabIndex: 0 }, createElement("table", { "aria-label": "Inputs" },
      createElement("thead", {}, createRow("th", ["Plant", "Kind", ...result.columns])), createElement("tbody", {}, ...rows))),
    result.unlistedCount && createElement("small", {}, `and ${result.unlistedCount} more`),
    createCommandBlock(result.command),
  ];
}
