// The dialogs that choose an organ's class and a leaf's track.
import { createButton, createElement, openDialog } from "report/dom.js";
import { formatCount, formatQuantity } from "report/format.js";
import { formatColor, getTrackColor } from "report/viewer/colors.js";
import { getOrganName } from "report/viewer/organ_panel.js";

export const CLASS_LABELS = { leaf: "Leaf", silique: "Silique", ear: "Ear", tassel: "Tassel", stem: "Part of the stem", not_plant: "Not plant" };

/** Open a dialog of `choices`, each {content, disabled, onChoose}, between which the arrow keys move. */
function openChoiceDialog(title, choices, ...extras) {
  const buttons = choices.map(({ content, disabled = false, onChoose }) => createButton(content, () => {
    dialog.close();
    onChoose();
  }, { disabled }));
  const list = createElement("div", { className: "choices" }, ...buttons), enabledButtons = buttons.filter((button) => !button.disabled);
  list.onkeydown = (event) => {
    const offset = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!offset) return;
    enabledButtons.at((enabledButtons.indexOf(event.target) + offset) % enabledButtons.length).focus();
    event.preventDefault();
  };
  const dialog = openDialog(title, list, ...extras);
}

/** Ask which of `classes` the rows `organs` have, and call `onChoose` with it. */
export function openClassDialog(organs, classes, onChoose) {
  openChoiceDialog(organs.length > 1 ? `What are these ${formatCount(organs.length, "organ")}?` : `What is ${getOrganName(organs[0])}?`,
    classes.map((name) => ({ content: CLASS_LABELS[name], disabled: organs.every((row) => row.organ === name), onChoose: () => onChoose(name) })));
}

/** Ask which track of `plant`'s series the row `leaf` is, and call `onChoose` with the edit's fields. */
export function openTrackDialog(experiment, plant, leaf, onChoose) {
  const { day } = experiment.getScan(plant), { timeColumn } = experiment.series, { palette, variables } = experiment.data;
  const getDistance = (scan) => (experiment.getScan(scan).day < day ? day - experiment.getScan(scan).day : 1e6 + experiment.getScan(scan).day - day);
  // Each track is described by the nearest earlier date that has it, or else the nearest later one.
  const otherScans = experiment.plants.filter((other) => other.subject === plant.subject && other.plant !== plant.plant).sort((a, b) => getDistance(b) - getDistance(a));
  const references = new Map(otherScans.flatMap((scan) => experiment.getScan(scan).leaves.map(([, trackId, , length]) => [trackId, { ...scan, length }])));
  const laterBox = createElement("input", { type: "checkbox", checked: true });
  const chooseTrack = (trackId) => () => onChoose({ track_id: trackId, includes_later_dates: laterBox.checked });
  const choices = [...references].sort(([a], [b]) => a - b).map(([trackId, scan]) => {
    const swatch = createElement("span", { className: "swatch" });
    swatch.style.background = formatColor(getTrackColor(palette, trackId));
    const description = createElement("small", {}, ` ${formatQuantity(scan, "length", variables.organs.length)} on ${timeColumn} ${scan[timeColumn]}`);
    return { content: createElement("span", {}, swatch, `Leaf ${trackId}`, description), disabled: trackId === leaf.track_id, onChoose: chooseTrack(trackId) };
  });
  openChoiceDialog(`Which leaf is this? Now: ${getOrganName(leaf)}, ${formatQuantity(leaf, "length", variables.organs.length)}`,
    [...choices, { content: "A leaf that no earlier date has", onChoose: chooseTrack(null) }],
    createElement("label", {}, laterBox, "Change it on the later dates too"),
    createElement("small", {}, "A leaf of this scan that has the chosen number swaps with this one."));
}
