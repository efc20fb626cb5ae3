// Requests to the local server. Addresses are relative, so each carries the token in the page's path.

/** A refusal by the server. `type` is the name of its exception, or "ConnectionError". */
export class ApiError extends Error {
  constructor(message, type) {
    super(/^[a-z]+ /.test(message) ? message[0].toUpperCase() + message.slice(1) : message);
    this.type = type;
  }
}

export async function fetchJson(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new ApiError("phytomer has stopped. Start it again; all that was shown as saved is kept.", "ConnectionError");
  }
  if (!response.ok) throw new ApiError(await response.text(), "HttpError");
  return response.json();
}

/** Call the server's `action` with the JSON `body`, and return its result. */
export async function callApi(action, body = {}) {
  const result = await fetchJson(`api/${action}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  if (result.error) throw new ApiError(result.error, result.errorType);
  return result;
}

/** The app's counterpart of the report's `OfflineSource`. */
export class ServerSource {
  plotlyUrl = "static/plotly.min.js";
  /** Changes with the results, so that the browser loads a corrected plant's thumbnail again. */
  revision = "";

  getImageUrl({ files }) {
    return `${files}.png?${this.revision}`;
  }

  loadPreview({ plant }) {
    return callApi("preview", { plant });
  }

  loadPlant({ plant }) {
    return callApi("plant", { plant });
  }
}
