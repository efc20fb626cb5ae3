// DOM construction. Strings become text nodes, so the user's names and cells are never parsed as HTML.

/** Create a `tag` element. Keys of `properties` with a hyphen are attributes; falsy `children` are skipped. */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.filter(Boolean));
  return element;
}

/** Replace the children of `parent` by those of `children` that are not falsy. */
export function setChildren(parent, ...children) {
  parent.replaceChildren(...children.filter(Boolean));
}

/** Create a button. Its `shortcut`, if any, is named in the tooltip and to screen readers. */
export function createButton(label, onclick, { shortcut, ...properties } = {}) {
  const button = createElement("button", { type: "button", onclick, ...properties }, label);
  if (shortcut) {
    button.setAttribute("aria-keyshortcuts", shortcut);
    button.title = `${button.title || label} (${shortcut})`;
  }
  return button;
}

/** Create a labelled select of `options`, a list of [value, text]. */
export function createSelect(label, options, value, onChange) {
  const select = createElement("select", { name: label, "aria-label": label },
    ...options.map(([optionValue, text]) => createElement("option", { value: optionValue, selected: optionValue === value }, text)));
  select.onchange = () => onChange(options[select.selectedIndex][0]);
  return createElement("label", {}, createElement("span", {}, label), select);
}

/** Open a modal dialog with `title` and `children`. It is removed when it closes. */
export function openDialog(title, ...children) {
  const dialog = createElement("dialog", { "aria-label": title, onclose: () => dialog.remove() },
    createElement("h2", {}, title), ...children,
    createButton("×", () => dialog.close(), { className: "dismiss", "aria-label": "Close" }));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

const FIRST_CHUNK_SIZE = 60, CHUNK_SIZE = 120;

/** Append `createItem(item)` for each of `items`: up to `requiredIndex` now, and the rest after the first paint. */
export function appendInChunks(parent, items, createItem, requiredIndex = 0) {
  const appendRange = (start, end) => {
    parent.append(...items.slice(start, end).map(createItem));
    if (end >= items.length) return;
    requestAnimationFrame(() => setTimeout(() => parent.isConnected && appendRange(end, end + CHUNK_SIZE)));
  };
  appendRange(0, requiredIndex + FIRST_CHUNK_SIZE);
}

/** Call `render`, and move the focus to the element that replaces the focused one, going by its `name`. */
export function preserveFocus(container, render) {
  const name = container.contains(document.activeElement) && document.activeElement.getAttribute("name");
  render();
  if (name) container.querySelector(`[name="${CSS.escape(name)}"]`)?.focus({ preventScroll: true });
}

/** Return the name of the key combination of `event`, such as "a", "Ctrl+z" or "Shift+ArrowUp". */
export function getShortcut(event) {
  const isCharacter = event.key.length === 1, hasControl = event.ctrlKey || event.metaKey;
  const modifiers = [hasControl && "Ctrl", event.altKey && "Alt", event.shiftKey && (hasControl || !isCharacter) && "Shift"];
  return [...modifiers.filter(Boolean), isCharacter ? event.key.toLowerCase() : event.key].join("+");
}

/** Return whether the key of `event` is meant for a field or a dialog, and so is not a shortcut. */
export function isTextInput(event) {
  if (event.target.closest("dialog")) return true;
  if (event.target.matches("select")) return ["ArrowUp", "ArrowDown", "Enter", " "].includes(event.key);
  if (event.target.matches("[type=checkbox]")) return event.key === " ";
  return event.target.matches("input, textarea");
}
