// The choice between an experiment's overview and one plant's page.

export class PageSwitch {
  #plantName = null;

  constructor(container, route, resultsPage, plantPage) {
    Object.assign(this, { container, route, resultsPage, plantPage });
  }

  /** Show the page of `experiment` that the route names. */
  render(experiment) {
    const plant = experiment.findPlant(this.route.get("plant")), previousName = this.#plantName;
    const page = plant ? this.plantPage : this.resultsPage;
    this.#plantName = plant?.plant;
    document.body.dataset.page = plant ? "plant" : "results";
    if (this.container.firstChild !== page.element) {
      this.plantPage.reset();
      this.container.replaceChildren(page.element);
    }
    if (plant) this.plantPage.render(experiment, plant);
    else this.resultsPage.render(experiment, previousName);
  }
}
