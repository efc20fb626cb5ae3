// A dialog for choosing paths on this computer. A browser's own chooser does not reveal paths.
import { callApi } from "app/api.js";
import { createButton, createElement, openDialog, setChildren } from "report/dom.js";
import { collator, formatCount } from "report/format.js";

const MODES = {
  inputs: { title: "Add scans, videos or photos", isFileShown: () => true, isMultiple: true },
  sheet: { title: "Choose a spreadsheet", isFileShown: (name) => /\.(csv|tsv|txt|xls[xmb]?|ods)$/i.test(name) },
  output: { title: "Choose a directory for the results", isFileShown: () => false },
  results: { title: "Open results", isFileShown: () => false },
};
let lastDirectory = "";

/** Return a promise of the paths that the user chooses, starting at `startPath`; empty if they cancel. `mode` is a key of `MODES`. */
export function choosePaths(mode, startPath) {
  const { title, isFileShown, isMultiple } = MODES[mode], { promise, resolve } = Promise.withResolvers(), checkedPaths = new Set();
  const pathField = createElement("input", { "aria-label": "Path", spellcheck: false });
  const list = createElement("ul", { className: "entries" }), shortcuts = createElement("div", { className: "shortcuts" });
  const message = createElement("span", { className: "muted", role: "status" });
  const upButton = createButton("↑ Up", () => showDirectory(listing.parent));
  const confirmButton = createButton("", () => finish(checkedPaths.size ? [...checkedPaths] : [listing.path]), { className: "primary", hidden: mode === "sheet" });
  let listing = null;

  function finish(paths) {
    resolve(paths);
    dialog.close();
  }

  function renderConfirmButton() {
    confirmButton.textContent = checkedPaths.size ? `Add ${formatCount(checkedPaths.size, "item")}` : { inputs: "Add this directory", results: "Open" }[mode] ?? "Use this directory";
    confirmButton.disabled = !listing || (mode === "results" && !listing.hasResults);
  }

  function createEntry({ name, path, isDirectory, hasResults }) {
    const checkbox = isMultiple && createElement("input", { type: "checkbox", checked: checkedPaths.has(path), "aria-label": `Select ${name}` });
    const activateEntry = () => {
      if (isDirectory && !(hasResults && mode === "results")) showDirectory(path);
      else if (checkbox) checkbox.click();
      else finish([path]);
    };
    if (checkbox) {
      checkbox.onchange = () => {
        checkedPaths[checkbox.checked ? "add" : "delete"](path);
        renderConfirmButton();
      };
    }
    return createElement("li", {}, checkbox, createButton(name, activateEntry, { className: isDirectory ? "directory-entry" : "file-entry" }),
      hasResults && createElement("span", { className: "status ok" }, "results"));
  }

  async function showDirectory(path) {
    try {
      listing = await callApi("browse", { path });
    } catch (error) {
      message.textContent = error.message;
      return;
    }
    const hadFocus = list.contains(document.activeElement) || shortcuts.contains(document.activeElement);
    const entries = listing.entries.filter(({ name, isDirectory }) => isDirectory || isFileShown(name))
      .sort((a, b) => b.isDirectory - a.isDirectory || collator.compare(a.name, b.name));
    pathField.value = lastDirectory = listing.path;
    upButton.disabled = !listing.parent;
    message.textContent = listing.unlistedCount ? `${listing.unlistedCount} more are not listed` : "";
    setChildren(list, ...entries.map(createEntry), !entries.length && createElement("li", { className: "muted" }, "Nothing to choose in here"));
    setChildren(shortcuts, ...listing.shortcuts.map(([label, shortcutPath]) => createButton(label, () => showDirectory(shortcutPath))));
    list.scrollTop = 0;
    if (hadFocus) (list.querySelector("button") ?? pathField).focus();
    renderConfirmButton();
  }

  pathField.onkeydown = ({ key }) => void (key === "Enter" && showDirectory(pathField.value));
  list.onkeydown = (event) => {
    const item = event.target.closest("li"), target = { ArrowUp: item?.previousSibling, ArrowDown: item?.nextSibling }[event.key];
    target?.querySelector("button").focus();
    if (target) event.preventDefault();
  };
  const dialog = openDialog(title, createElement("div", { className: "field-row" }, upButton, pathField),
    createElement("div", { className: "browser" }, shortcuts, list),
    createElement("div", { className: "dialog-actions" }, message, createButton("Cancel", () => finish([])), confirmButton));
  dialog.classList.add("file-chooser");
  dialog.addEventListener("close", () => resolve([]));
  renderConfirmButton();
  showDirectory(startPath || lastDirectory);
  return promise;
}
