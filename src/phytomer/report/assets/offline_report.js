// The entry point of report.html, which reads its plants from the directory beside it.
import { loadScript } from "report/charts/figure.js";
import { Experiment } from "report/experiment.js";
import { PageSwitch } from "report/page_switch.js";
import { PlantPage } from "report/plant_page.js";
import { ResultsPage } from "report/results_page.js";
import { Route } from "report/route.js";

/** A page opened from disk can load scripts but cannot fetch, so each plant is a script that calls `receivePlant`. */
class OfflineSource {
  plotlyUrl = "report/plotly.min.js";
  #receivedData = null;

  constructor() {
    globalThis.receivePlant = (data) => (this.#receivedData = data);
  }

  /** Return the URL of the thumbnail of a plant or a plot. */
  getImageUrl({ files }) {
    return `${files}.png`;
  }

  /** Load the organs and the subsampled cloud of `plant`. */
  loadPreview(plant) {
    return loadScript(`${plant.files}.js`, () => this.#receivedData);
  }

  loadPlant(plant) {
    return this.loadPreview(plant);
  }
}

export function startReport(data) {
  const route = new Route(), source = new OfflineSource(), experiment = new Experiment(data, route);
  const pages = new PageSwitch(document.getElementById("page"), route, new ResultsPage(route, source), new PlantPage(route, source));
  const render = () => pages.render(experiment);
  route.subscribe(render);
  matchMedia("(prefers-color-scheme: dark)").onchange = render;
  render();
}
