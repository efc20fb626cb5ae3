// The app's entry point: its navigation, and the server's state that its screens show.
import { callApi, fetchJson, ServerSource } from "app/api.js";
import { EditorPage } from "app/editor/editor_page.js";
import { choosePaths } from "app/file_chooser.js";
import { ProgressPage } from "app/progress_page.js";
import { RunPage } from "app/run_page.js";
import { createButton, createElement, openDialog, preserveFocus, setChildren } from "report/dom.js";
import { Experiment } from "report/experiment.js";
import { PageSwitch } from "report/page_switch.js";
import { ResultsPage } from "report/results_page.js";
import { Route } from "report/route.js";

const POLL_MILLISECONDS = 500;
const TABLE_DESCRIPTIONS = {
  "plants.csv": "A row for each plant", "organs.csv": "A row for each stem, leaf or silique", "branches.csv": "A row for each branch",
  "growth.csv": "A row for each tracked leaf", "subjects.csv": "A row for each plant's series",
  "summary.csv": "Means by group and date", "variables.csv": "What each column means",
};

export class App {
  route = new Route();
  source = new ServerSource();
  /** From `AppSession.describe_state`. */
  state = null;
  experiment = null;
  /** Counts the changes that this tab has made, so that data from before one is not shown over it. */
  changeCount = 0;
  #container = document.getElementById("page");
  #navigation = document.getElementById("navigation");
  #notice = document.getElementById("notice");
  #pollTimer = null;

  /** `choices` has the `crops` and the `units` of the Run form. */
  constructor(choices) {
    this.runPage = new RunPage(this, choices);
    this.progressPage = new ProgressPage(this);
    this.editorPage = new EditorPage(this);
    this.pages = new PageSwitch(this.#container, this.route, new ResultsPage(this.route, this.source), this.editorPage);
  }

  async start() {
    await this.#reportErrors(async () => this.setState(await callApi("state")));
    this.route.subscribe(() => this.render());
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.render();
    // Another tab, the command line or CloudCompare may have changed the results meanwhile.
    addEventListener("focus", () => this.synchronize().then(() => this.editorPage.reloadIfChanged()));
    await this.synchronize();
  }

  /** Show the server's `state`, with the results loaded again if they have changed. */
  async setState(state, changeCount = this.changeCount) {
    const previous = this.state, isRunning = state.run?.status === "running", hasEnded = previous?.run?.status === "running" && !isRunning;
    const isSameDirectory = previous?.directory === state.directory;
    let hasChanged = !isSameDirectory || JSON.stringify(previous.run) !== JSON.stringify(state.run);
    if (!isSameDirectory || (!state.revision && state.run && state.run.status !== "finished")) this.experiment = null;
    if (state.revision && (state.revision !== this.source.revision || !this.experiment)) {
      const data = await fetchJson("experiment.json");
      if (data && changeCount === this.changeCount) {
        [this.experiment, this.source.revision, hasChanged] = [new Experiment(data, this.route), state.revision, true];
      }
    }
    this.state = state;
    if (!isSameDirectory) this.runPage.setRequest(state.request);
    clearTimeout(this.#pollTimer);
    if (isRunning) this.#pollTimer = setTimeout(() => this.#reportErrors(async () => this.setState(await callApi("state"))), POLL_MILLISECONDS);
    if (hasEnded) this.route.replace({ screen: state.run.status === "finished" ? "" : "progress" });
    else if (hasChanged) this.render();
  }

  /** Wait until the tables are up to date, and show them. Returns whether they are. */
  async synchronize() {
    const { changeCount } = this;
    return this.#reportErrors(async () => {
      try {
        await this.setState(await callApi(this.experiment ? "refresh" : "state"), changeCount);
      } catch (error) {
        if (error.type === "ConnectionError") throw error;
        await this.setState(await callApi("state"), changeCount);
        throw new Error(`The tables are not up to date: ${error.message}`);
      }
    });
  }

  async startRun(request) {
    const state = await callApi("run", request);
    await this.setState(state);
    this.runPage.setRequest(state.request);
    this.showScreen("progress");
  }

  render() {
    const screen = this.#getScreen();
    this.#renderNavigation(screen);
    if (screen === "results") return this.pages.render(this.experiment);
    const page = screen === "run" ? this.runPage : this.progressPage;
    document.body.dataset.page = screen;
    if (this.#container.firstChild !== page.element) this.#container.replaceChildren(page.element);
    page.render();
  }

  #getScreen() {
    const { run } = this.state, requested = this.route.get("screen");
    if (run?.status === "running" || (requested === "progress" && run)) return "progress";
    return requested === "run" || !this.experiment ? "run" : "results";
  }

  showScreen(screen) {
    this.route.navigate({ screen, plant: "", organ: "", queue: "" });
  }

  #renderNavigation(screen) {
    const { directory, run, hasRun } = this.state, isRunning = run?.status === "running";
    const createLink = (label, target, isCurrent, disabled) =>
      createButton(label, () => this.showScreen(target), { className: "link", name: label, "aria-current": isCurrent && "page", disabled });
    document.title = directory ? `${directory.split(/[\\/]/).at(-1)} – phytomer` : "phytomer";
    preserveFocus(this.#navigation, () => setChildren(this.#navigation,
      createLink("Run", "run", screen === "run", isRunning), run && createLink(isRunning ? "Progress" : "Last run", "progress", screen === "progress", false),
      createLink("Results", "", screen === "results", isRunning || !this.experiment),
      createElement("span", { className: "muted directory", title: directory ?? "" }, hasRun && directory),
      createButton("Open results…", () => this.#openResults(), { name: "open", disabled: isRunning }),
      createButton("Download tables", () => this.#showDownloads(), { name: "download", disabled: isRunning || !this.experiment })));
  }

  async #openResults() {
    const [path] = await choosePaths("results", this.state.directory);
    if (!path) return;
    await this.#reportErrors(async () => {
      await this.setState(await callApi("open", { path }));
      this.route.navigate({ screen: "", plant: "", organ: "", queue: "", filter: "", sort: "" });
    }) && await this.synchronize();
  }

  async #showDownloads() {
    if (!await this.synchronize()) return;
    const rows = this.state.tables.map((name) => createElement("p", { className: "download-row" },
      createElement("a", { href: `tables/${encodeURIComponent(name)}`, download: name }, name), createElement("span", { className: "muted" }, TABLE_DESCRIPTIONS[name])));
    openDialog("Download tables", ...rows, createElement("small", {}, `They include your corrections, and are also in ${this.state.directory}`));
  }

  /** Run `action`, and show its error, if any, as the notice. Returns whether it succeeded. */
  async #reportErrors(action) {
    try {
      await action();
      this.#notice.hidden = true;
    } catch (error) {
      setChildren(this.#notice, error.message, error.type !== "ConnectionError" && createButton("Try again", () => this.synchronize()));
      this.#notice.hidden = false;
    }
    return this.#notice.hidden;
  }
}
