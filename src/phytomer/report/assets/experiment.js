// The plants of one output directory, as the route filters, sorts and queues them.
import { collator, STATUS_LABELS } from "report/format.js";
import { sortRows } from "report/table.js";

const STATUS_ORDER = Object.keys(STATUS_LABELS);
// A warning can be about something that the confidence does not cover, so a plant to check comes first. A corrected plant comes last.
const STATUS_PRIORITIES = { check: 0, ok: 2, corrected: 4 };
export const getQueuePriority = (plant) => (STATUS_PRIORITIES[plant.status] ?? STATUS_PRIORITIES.ok) + (plant.confidence ?? 0);

export class Experiment {
  /** `data` is from `build_report_data`. */
  constructor(data, route) {
    Object.assign(this, { data, route, variables: data.variables.plants, series: data.series });
    this.plants = data.plants.toSorted((a, b) =>
      STATUS_ORDER.indexOf(a.status) - STATUS_ORDER.indexOf(b.status) || collator.compare(a.plant, b.plant));
  }

  findPlant(name) {
    return this.plants.find((plant) => plant.plant === name);
  }

  /** Return `plant`'s entry in its series: its day, its rotation, and [instance, track, azimuth, length] of its leaves. */
  getScan(plant) {
    return Object.hasOwn(this.series.scans, plant.plant) ? this.series.scans[plant.plant] : { leaves: [], rotation: 0 };
  }

  /** Return the plants that pass the filter, in the sort order. */
  listPlants() {
    return sortRows(this.#filterPlants(), this.route.get("sort"), this.variables);
  }

  /** Return the unaccepted plants that pass the filter, by `getQueuePriority`. `openPlant` is included, at `openPriority`. */
  listQueue(openPlant, openPriority) {
    const getPriority = (plant) => (plant === openPlant ? openPriority : getQueuePriority(plant));
    return this.#filterPlants().filter((plant) => plant === openPlant || !(plant.status === "failed" || plant.isAccepted))
      .sort((a, b) => getPriority(a) - getPriority(b) || collator.compare(a.plant, b.plant));
  }

  /** Add the tracks and the common azimuths of `plant`'s series to its `organs`. */
  applyTracks(plant, organs) {
    for (const [instance, trackId, azimuth] of this.getScan(plant).leaves) {
      const row = organs.find((organ) => organ.instance === instance && organ.organ === "leaf");
      if (row) Object.assign(row, { track_id: trackId, azimuth });
    }
  }

  #filterPlants() {
    const normalizeText = (text) => String(text ?? "").normalize("NFC").toLowerCase();
    const query = normalizeText(this.route.get("filter")).trim();
    if (!query) return [...this.plants];
    const status = STATUS_ORDER.find((key) => [key, STATUS_LABELS[key]].includes(query));
    const getFields = (plant) => [plant.plant, plant.subject, ...this.data.groups.map((key) => plant[key])].map(normalizeText);
    if (status) return this.plants.filter((plant) => plant.status === status || getFields(plant).includes(query));
    const texts = this.plants.map((plant) => [...getFields(plant), STATUS_LABELS[plant.status], normalizeText(plant.message), normalizeText(plant.note)].join("\n"));
    const selectMatches = (terms) => this.plants.filter((_, index) => terms.every((term) => texts[index].includes(term)));
    const phraseMatches = selectMatches([query]);
    return phraseMatches.length ? phraseMatches : selectMatches(query.split(/\s+/));
  }
}
