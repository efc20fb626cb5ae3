// The plant page with its corrections: saving edits, undo, and accepting.
import { callApi } from "app/api.js";
import { openClassDialog, openTrackDialog } from "app/editor/dialogs.js";
import { convertLines } from "app/editor/frames.js";
import { ToolController } from "app/editor/tools.js";
import { createButton, createElement } from "report/dom.js";
import { PlantPage } from "report/plant_page.js";

const RETRY_MILLISECONDS = 1000;
// The command line's advice on a corrected cloud, which the app's own buttons replace.
const CORRECTION_ADVICE = /^measured from your edited .*?; delete it to undo the edit(; )?/;

export class EditorPage extends PlantPage {
  /** The open plant's last answer from the server, or null if it is not loaded or cannot be edited. */
  data = null;
  #saveStatus = createElement("span", { id: "save-status", role: "status" });
  #measuringNote = createElement("span", { id: "measuring", className: "muted", hidden: true }, "Updating the branches…");
  #pendingChanges = Promise.resolve();
  #pendingCount = 0;
  #isLoaded = false;

  constructor(app) {
    super(app.route, app.source);
    this.app = app;
    this.tools = new ToolController(this);
    const createTool = (name, label, shortcut, title, action = () => this.tools.toggleTool(name)) =>
      [name, createButton(label, action, { id: `tool-${name}`, shortcut, title })];
    this.buttons = Object.fromEntries([
      createTool("merge", "Merge", "M", "Merge organs that are one"),
      createTool("split", "Split", "S", "Split an organ by clicking its two tips"),
      createTool("add", "Add", "N", "Add a missed leaf or silique by clicking it"),
      createTool("class", "Class", "C", "Change an organ's class"),
      createTool("lasso", "Lasso", "L", "Mark points as not plant, or give them to an organ"),
      createTool("track", "Track", "T", "Say which leaf of the series this one is"),
      createTool("undo", "Undo", "Ctrl+Z", "Undo", () => this.submitEdit({ kind: "undo" })),
      createTool("redo", "Redo", "Ctrl+Y", "Redo", () => this.submitEdit({ kind: "redo" })),
      createTool("revert", "Return to prediction", "", "Remove all corrections of this plant", () => this.submitEdit({ kind: "revert" })),
    ]);
    this.acceptButton = createButton("Accept", () => this.#setAccepted(true), { id: "accept", className: "primary", title: "Accept, and open the next plant", shortcut: "A" });
    this.reopenButton = createButton("Withdraw acceptance", () => this.#setAccepted(false));
    this.actions.append(this.reopenButton, this.acceptButton);
    this.toolRow = createElement("div", { className: "toolbar tools", role: "toolbar", "aria-label": "Corrections" }, ...Object.values(this.buttons), this.#measuringNote, this.#saveStatus);
    this.toolbar.after(this.toolRow);
    this.keyHelp.push(["A", "Accept, and open the next"], ["M", "Merge"], ["S", "Split"], ["N", "Add a new organ"], ["C", "Change the class"], ["L", "Lasso"],
      ["T", "Mend a track"], ["Ctrl+Z, Ctrl+Y", "Undo, redo"], ["Arrows, Space", "In a tool: move the cursor, click"], ["Enter", "Close the lasso"]);
    addEventListener("beforeunload", (event) => this.#pendingCount && event.preventDefault());
  }

  render(experiment, plant) {
    const hasNewTracks = this.data && experiment !== this.experiment && plant.plant === this.plant.plant;
    if (plant.plant !== this.plant?.plant) this.#forgetPlant();
    super.render(experiment, plant);
    if (hasNewTracks && this.data && experiment.getScan(plant).leaves.length) {
      experiment.applyTracks(plant, this.data.organs);
      this.panel.render();
    }
    this.renderButtons();
  }

  reset() {
    super.reset();
    this.#forgetPlant();
  }

  renderSummary() {
    super.renderSummary();
    this.message.textContent = this.message.textContent.replace(CORRECTION_ADVICE, "");
  }

  showPlant(data) {
    this.#isLoaded = true;
    this.data = data.version ? data : null;
    /** The frame of the displayed points, which stays while edits move the plant's own. */
    this.displayFrame = data.frame;
    super.showPlant(data);
    if (data.isProvisional) this.#awaitTables();
    this.renderButtons();
  }

  renderButtons() {
    const { data, buttons, plant } = this;
    this.toolRow.hidden = plant.status === "failed" || (this.#isLoaded && !data && !this.#saveStatus.textContent);
    for (const [name, button] of Object.entries(buttons)) {
      button.disabled = !data || !({ undo: data.undoTitle, redo: data.redoTitle, revert: data.isEdited }[name] ?? name in this.tools.definitions);
      if (name in this.tools.definitions) button.setAttribute("aria-pressed", this.tools.activeName === name);
    }
    this.#measuringNote.hidden = !data?.isProvisional;
    buttons.track.hidden = !this.experiment.getScan(plant).leaves.length;
    this.acceptButton.disabled = !this.#isLoaded;
    this.reopenButton.hidden = !plant.isAccepted;
  }

  handleShortcut(shortcut, event) {
    if (this.tools.handleShortcut(shortcut, event)) return true;
    const name = { m: "merge", s: "split", n: "add", c: "class", l: "lasso", t: "track", "Ctrl+z": "undo", "Ctrl+y": "redo", "Ctrl+Shift+z": "redo" }[shortcut];
    const button = shortcut === "a" ? this.acceptButton : this.buttons[name];
    if (!button) return super.handleShortcut(shortcut);
    // A key that is held down must not accept plants unseen.
    if (!button.hidden && !event.repeat) button.click();
    return true;
  }

  chooseClass(organs) {
    openClassDialog(organs, this.data.classes, (organClass) => this.submitEdit({ kind: "class", points: organs.map((row) => row.point), organ_class: organClass }));
  }

  chooseTrack(leaf) {
    openTrackDialog(this.experiment, this.plant, leaf, (choice) => this.submitEdit({ kind: "track", points: [leaf.point], ...choice }));
  }

  /** Save `edit`, the fields of an `EditRequest`, after any earlier ones, and show its result. */
  submitEdit(edit) {
    const { plant } = this.plant, shownData = this.data;
    this.#enqueueChange(plant, async () => {
      const { version } = this.#isOpen(plant) ? this.data : shownData;
      const data = await callApi("edit", { ...edit, plant, version });
      Object.assign(this.app.experiment?.findPlant(plant) ?? {}, this.#getMeasuredColumns(data.row), edit.kind === "track" ? {} : { isAccepted: false });
      if (this.#isOpen(plant)) this.#showEdit(data);
    });
  }

  /** Load the open plant again if another tab or program has changed it, or its provisional traits are now final. */
  async reloadIfChanged() {
    if (!this.data || this.#pendingCount) return;
    const { plant } = this, shownData = this.data, data = await this.source.loadPlant(plant).catch(() => null);
    if (!data?.version || this.data !== shownData || this.#pendingCount) return;
    if (data.version !== shownData.version) {
      this.tools.deactivate();
      this.showPlant(data);
    } else if (shownData.isProvisional && !data.isProvisional) {
      this.#showEdit({ ...data, geometry: null });
      this.renderButtons();
    }
  }

  showStatus(text, className = "") {
    Object.assign(this.#saveStatus, { textContent: text, title: text, className });
    if (text) this.toolRow.hidden = false;
  }

  #isOpen = (name) => this.data && this.plant.plant === name;

  #forgetPlant() {
    [this.data, this.#isLoaded] = [null, false];
    this.tools.deactivate();
    if (!this.#pendingCount) this.showStatus("");
  }

  /** Return the columns of a job's `row` without those that only the whole run fills in. */
  #getMeasuredColumns({ subject, source, plot, ...columns }) {
    return columns;
  }

  #showEdit(data) {
    if (data.geometry) return this.showPlant(data);
    this.data = data;
    this.experiment.applyTracks(this.plant, data.organs);
    this.panel.update({ ...data, centerlines: convertLines(data.centerlines, data.frame, this.displayFrame) });
    if (data.select) this.panel.select(this.panel.showsBranches ? [] : data.select, { isFocused: false });
  }

  #setAccepted(isAccepted) {
    const { plant } = this.plant;
    this.acceptButton.disabled = true;
    this.#enqueueChange(plant, async () => {
      if (this.plant.plant !== plant) return;
      await callApi("accept", { plant, version: this.data?.version, is_accepted: isAccepted });
      const row = this.app.experiment.findPlant(plant), sequence = this.listSequence(), index = sequence.indexOf(row);
      const nextPlant = this.route.get("queue") ? sequence.at((index + 1) % sequence.length) : sequence[index + 1];
      Object.assign(row, { isAccepted }, isAccepted && row.status !== "corrected" && { status: "accepted" });
      if (!isAccepted || this.route.get("plant") !== plant) return;
      if (nextPlant && nextPlant !== row) this.route.replace({ plant: nextPlant.plant, organ: "" });
      else this.close();
    });
  }

  /** Run `change` of the plant `name` after the earlier ones. It waits while a run holds the directory. */
  #enqueueChange(name, change) {
    this.#pendingCount += 1;
    this.showStatus("Saving…");
    this.#pendingChanges = this.#pendingChanges.then(async () => {
      const error = await this.#retryWhileBusy(change);
      this.#pendingCount -= 1;
      this.app.changeCount += 1;
      if (error) this.showStatus(`Not saved${this.plant.plant === name ? "" : ` for ${name}`}: ${error.message}`, "failed");
      else if (!this.#pendingCount) this.showStatus("Saved", "ok");
      this.app.render();
      if (error?.type === "StaleVersionError") await this.reloadIfChanged();
      if (error?.type !== "ConnectionError") this.#awaitTables();
    });
  }

  async #awaitTables() {
    await this.app.synchronize();
    if (this.data?.isProvisional) await this.reloadIfChanged();
  }

  /** Return the error that `change` ends with, or null. */
  async #retryWhileBusy(change) {
    for (;;) {
      const error = await change().then(() => null, (reason) => reason);
      if (error?.type !== "DirectoryBusyError") return error;
      this.showStatus("Not saved yet: waiting for another run in this directory to finish", "check");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}
