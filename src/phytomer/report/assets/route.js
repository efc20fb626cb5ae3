// The page's state, kept in the URL's fragment so that Back and a reload restore it.

export class Route {
  #listeners = [];

  constructor() {
    addEventListener("popstate", () => this.#notify());
  }

  /** Return the value of `key`, or "" if it is unset. */
  get(key) {
    return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
  }

  /** Apply `changes` as a new history entry. A falsy value unsets its key. */
  navigate(changes) {
    history.pushState(null, "", this.#buildFragment(changes));
    this.#notify();
  }

  /** Apply `changes` to the current history entry. */
  replace(changes) {
    history.replaceState(null, "", this.#buildFragment(changes));
    this.#notify();
  }

  subscribe(listener) {
    this.#listeners.push(listener);
  }

  #buildFragment(changes) {
    const parameters = new URLSearchParams(location.hash.slice(1));
    for (const [key, value] of Object.entries(changes)) {
      if (value) parameters.set(key, value);
      else parameters.delete(key);
    }
    return `#${parameters}`;
  }

  #notify() {
    for (const listener of this.#listeners) listener();
  }
}
