// The screen of a run that is in progress or has ended.
import { callApi } from "app/api.js";
import { createCommandBlock } from "app/run_page.js";
import { createButton, createElement, setChildren } from "report/dom.js";

const TITLES = { running: "Running", finished: "Finished", cancelled: "Cancelled", failed: "The run stopped" };

function formatTimeLeft(seconds) {
  if (seconds === null) return "estimating the time left";
  if (seconds < 55) return `about ${Math.max(5 * Math.round(seconds / 5), 5)} s left`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `about ${minutes} min left` : `about ${(minutes / 60).toFixed(1)} h left`;
}

export class ProgressPage {
  #title = createElement("h2", { tabIndex: -1 });
  #bar = createElement("progress", { "aria-label": "Progress" });
  #summary = createElement("p", { id: "progress-summary", role: "status" });
  #error = createElement("p", { className: "note failed", role: "alert" });
  #actions = createElement("div", { className: "field-row" });
  #log = createElement("pre", { className: "log", tabIndex: 0, "aria-label": "Log" });
  #command = createElement("div");
  element = createElement("main", { className: "progress" }, this.#title, this.#bar, this.#summary, this.#error, this.#actions, this.#log, this.#command);
  #status = null;

  constructor(app) {
    this.app = app;
  }

  render() {
    const { status, completedCount, totalCount, secondsLeft, lines, command } = this.app.state.run, log = this.#log;
    const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4, counts = `${completedCount} of ${totalCount} done`;
    if (completedCount || status !== "running") Object.assign(this.#bar, { max: totalCount, value: status === "finished" ? totalCount : completedCount });
    else this.#bar.removeAttribute("value");
    this.#summary.textContent = {
      running: `${counts} · ${completedCount < totalCount ? formatTimeLeft(secondsLeft) : "writing the tables"}`,
      cancelled: `${counts}. They are kept, and Resume does the rest.`,
    }[status] ?? "";
    this.#error.textContent = status === "failed" ? (lines.at(-1)?.replace(/^error: /, "") ?? "It was ended from outside.") : "";
    log.textContent = lines.join("\n") || "Starting…";
    if (isAtEnd) log.scrollTop = log.scrollHeight;
    if (`${status} ${command}` === this.#status) return;
    this.#status = `${status} ${command}`;
    this.#title.textContent = TITLES[status];
    setChildren(this.#command, createCommandBlock(command));
    setChildren(this.#actions, ...(status === "running" ? this.#createRunningActions() : this.#createStoppedActions(status)));
    this.#title.focus();
  }

  #createRunningActions() {
    const cancelRun = async () => this.app.setState(await callApi("cancel"));
    return [
      createButton("Cancel", () => this.#reportError(cancelRun)),
      createElement("span", { className: "muted" }, "The run goes on if you close this tab, but not if you close phytomer's own window."),
    ];
  }

  #createStoppedActions(status) {
    if (status === "finished") return [createButton("See the results", () => this.app.showScreen(""), { className: "primary" })];
    return [
      createButton("Resume", () => this.#reportError(() => this.app.startRun(this.app.state.request)), { className: "primary" }),
      createButton("Change the settings", () => this.app.showScreen("run")),
    ];
  }

  #reportError(action) {
    action().catch((error) => (this.#error.textContent = error.message));
  }
}
