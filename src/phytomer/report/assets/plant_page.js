// One plant: its status, its traits and its 3D view, with the keys that move between plants.
import { createButton, createElement, getShortcut, isTextInput, openDialog, setChildren } from "report/dom.js";
import { getQueuePriority } from "report/experiment.js";
import { createBadge, formatPercentage, formatValue, getUnitLabel } from "report/format.js";
import { getOrganName, OrganPanel } from "report/viewer/organ_panel.js";

// The queue points at an `ok` plant's least confident organ only below this confidence.
const MAX_DOUBTFUL_CONFIDENCE = 0.9;

export class PlantPage {
  title = createElement("h2", { id: "plant-name", tabIndex: -1 });
  badge = createElement("span", { id: "plant-status" });
  position = createElement("span", { className: "muted" });
  message = createElement("p", { id: "plant-message", role: "status" });
  traits = createElement("dl", { id: "plant-traits" });
  overlays = createElement("div", { id: "overlays" });
  /** The page's extensions add their controls here. */
  actions = createElement("span", { className: "actions" });
  /** Pairs of keys and what they do, for the help dialog. */
  keyHelp = [
    ["← →", "Previous and next plant"], ["↑ ↓", "Previous and next organ"], ["Drag, or Shift + arrows", "Rotate"],
    ["Right-drag, or Shift-drag", "Pan"], ["Wheel, or + −", "Zoom"], ["R", "Reset the view"],
    ["B", "Hide or show the background"], ["Ctrl-click", "Select several organs"], ["Escape", "Back to all plants"],
  ];
  #openedName = null;
  /** The open plant keeps its position in the queue while it is corrected. */
  #queuePriority = 0;

  constructor(route, source) {
    Object.assign(this, { route, source });
    this.panel = new OrganPanel({
      onSelect: (instances) => route.replace({ organ: instances.join(",") }),
      onColorMode: (color) => route.replace({ color }),
    });
    this.panel.sidebar.prepend(this.message, this.traits, this.overlays);
    this.toolbar = createElement("div", { className: "toolbar" },
      createButton("‹ All plants", () => this.close(), { id: "close", shortcut: "Escape" }), this.title, this.badge, this.position,
      createButton("←", () => this.openAdjacentPlant(-1), { id: "previous", "aria-label": "Previous plant", title: "Previous plant", shortcut: "ArrowLeft" }),
      createButton("→", () => this.openAdjacentPlant(1), { id: "next", "aria-label": "Next plant", title: "Next plant", shortcut: "ArrowRight" }),
      this.actions, createButton("?", () => this.#showHelp(), { "aria-label": "Keys", title: "Keys", shortcut: "?" }));
    this.element = createElement("main", { id: "plant", "aria-labelledby": "plant-name" }, this.toolbar, this.panel.element);
    document.addEventListener("keydown", (event) => {
      const isActive = this.element.isConnected && !event.defaultPrevented && !isTextInput(event);
      if (isActive && this.handleShortcut(getShortcut(event), event)) event.preventDefault();
    });
  }

  /** Show `plant` of `experiment`, and load it unless it is open already. */
  render(experiment, plant) {
    Object.assign(this, { experiment, plant });
    if (this.#openedName === plant.plant) return this.renderSummary();
    [this.#openedName, this.#queuePriority] = [plant.plant, getQueuePriority(plant)];
    this.panel.clear();
    this.renderSummary();
    this.overlays.replaceChildren();
    if (!this.element.contains(document.activeElement)) this.title.focus();
    if (plant.status === "failed") this.panel.view.showPlaceholder("This input has no result.");
    else this.loadPlant();
  }

  /** Forget the open plant, so that the next `render` loads it again. */
  reset() {
    this.#openedName = null;
  }

  close() {
    this.route.navigate({ plant: "", organ: "", queue: "" });
  }

  /** Return the plants that Previous and Next go through. */
  listSequence() {
    return this.route.get("queue") ? this.experiment.listQueue(this.plant, this.#queuePriority) : this.experiment.listPlants();
  }

  /** Open the plant at `offset` in the sequence, wrapping around. */
  openAdjacentPlant(offset) {
    const plants = this.listSequence(), plant = plants.at((plants.indexOf(this.plant) + offset) % plants.length);
    if (plant && plant !== this.plant) this.route.replace({ plant: plant.plant, organ: "" });
  }

  /** Act on `shortcut`, from `getShortcut`. Returns whether it is one of this page's. */
  handleShortcut(shortcut) {
    const action = {
      ArrowLeft: () => this.openAdjacentPlant(-1), ArrowRight: () => this.openAdjacentPlant(1),
      Escape: () => this.close(), "?": () => this.#showHelp(),
    }[shortcut];
    action?.();
    return Boolean(action) || this.panel.handleShortcut(shortcut);
  }

  renderSummary() {
    const { plant, experiment } = this, plants = this.listSequence(), index = plants.indexOf(plant);
    const isQueued = Boolean(this.route.get("queue"));
    this.title.textContent = this.title.title = plant.plant;
    setChildren(this.badge, createBadge(plant),
      typeof plant.confidence === "number" && createElement("span", { className: "muted", title: experiment.variables.confidence.method }, `confidence ${formatPercentage(plant.confidence)}`));
    this.position.textContent = index < 0 ? "" : `${index + 1} of ${plants.length}${isQueued ? " to review" : ""}`;
    this.message.textContent = nameOrgans(plant.message ?? "", this.panel.cloud ? this.panel.organs : []);
    this.message.className = plant.status;
    setChildren(this.traits, ...(plant.status === "failed" ? [] : experiment.data.traits).map((key) => {
      const variable = experiment.variables[key];
      return createElement("div", { title: `${variable.trait}: ${(plant[key] === null && plant.note) || variable.method}` },
        createElement("dt", {}, variable.trait), createElement("dd", {}, createElement("span", { "data-trait": key }, formatValue(plant[key])),
          plant[key] !== null && createElement("small", {}, ` ${getUnitLabel(variable, plant.unit)}`)));
    }));
  }

  async loadPlant() {
    const name = this.plant.plant, request = (this.request = Symbol(name));
    const isCurrent = () => this.request === request && this.#openedName === name;
    try {
      const data = await this.source.loadPlant(this.plant);
      if (isCurrent()) this.showPlant(data);
    } catch (error) {
      if (isCurrent()) this.panel.view.showPlaceholder(error.message);
    }
  }

  /** Show the loaded `data` of the open plant, with the organ that the route or the queue points at. */
  showPlant(data) {
    const { route, experiment, plant } = this, isQueued = Boolean(route.get("queue"));
    experiment.applyTracks(plant, data.organs);
    setChildren(this.overlays, ...data.overlays.map(createOverlay));
    this.panel.show(data, experiment.data, { colorMode: route.get("color"), sort: isQueued ? "confidence" : "" });
    this.renderSummary();
    const instances = route.get("organ").split(",").filter(Boolean).map(Number);
    this.panel.select(instances.length || !isQueued ? instances : findDoubtfulOrgans(plant, data.organs), { isRotated: true });
  }

  #showHelp() {
    openDialog("Keys", createElement("dl", { className: "keys" },
      ...this.keyHelp.map(([keys, action]) => createElement("div", {}, createElement("dt", {}, createElement("kbd", {}, keys)), createElement("dd", {}, action)))));
  }
}

/** Return `message` with each "instance 3 (leaf)" replaced by the name that the page gives that one of `organs`. */
function nameOrgans(message, organs) {
  return message.replace(/\binstance (\d+) \(\w+\)/g, (text, number) => {
    const row = organs.find(({ instance }) => instance === Number(number));
    return row ? getOrganName(row) : text;
  });
}

/** Return the instance, as a list of at most one, that `plant`'s message names, or else that is least confident. */
function findDoubtfulOrgans(plant, organs) {
  const namedInstance = plant.message?.match(/\binstance (\d+)/)?.[1];
  if (namedInstance) return [Number(namedInstance)];
  const limit = plant.status === "check" ? Infinity : MAX_DOUBTFUL_CONFIDENCE;
  return organs.filter((row) => typeof row.confidence === "number" && row.confidence < limit)
    .sort((a, b) => a.confidence - b.confidence).slice(0, 1).map((row) => row.instance);
}

/** Create a button with the image `src` of a keyframe that has the cloud drawn over it. It enlarges the image. */
function createOverlay(src) {
  const alt = "The cloud over a keyframe: what is grey is missing";
  return createButton(createElement("img", { src, alt }), () => openDialog(alt, createElement("img", { src, alt, className: "keyframe" })), { title: alt });
}
