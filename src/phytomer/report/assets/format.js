// Display of values, units and statuses.
import { createElement } from "report/dom.js";

export const collator = new Intl.Collator(undefined, { numeric: true });
/** In the default order of the plants. */
export const STATUS_LABELS = { check: "to check", failed: "failed", corrected: "corrected", ok: "ok", accepted: "accepted" };

/** Format `value` for display: at least three significant digits, or a dash if it is missing. */
export function formatValue(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return Math.abs(value) >= 99.95 ? value.toFixed(0) : value.toPrecision(3);
}

/** Return the symbol for `variable`'s scale in a row whose `unit` is "cm" or "input". */
export function getUnitLabel(variable, unit) {
  return { text: "", count: "", share: "", degree: "°" }[variable.units[unit]] ?? variable.units[unit];
}

/** Format the column `key` of `row`, with the unit that `variable` has in that row. */
export function formatQuantity(row, key, variable) {
  const label = (row[key] ?? null) === null ? "" : getUnitLabel(variable, row.unit);
  return `${formatValue(row[key])}${label === "°" ? "" : " "}${label}`.trim();
}

/** Return `plant`'s message without its instance numbers, which only the plant's own page can turn into names. */
export const formatReason = (plant) => (plant.message ?? "").replace(/; see instance \d+ \(\w+\)| \(instance \d+\)/g, "");

export const formatPercentage = (fraction) => (typeof fraction === "number" ? `${Math.floor(100 * fraction)}%` : "–");
export const formatCount = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
export const createBadge = ({ status }) => createElement("span", { className: `status ${status}` }, STATUS_LABELS[status]);
