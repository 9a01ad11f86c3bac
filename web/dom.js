// Small ways to find and change the page's elements.

export const $ = (id) => document.getElementById(id);

/** Text that is written again is read out again, and can no longer be copied while selected. */
export function write(element, text) {
  if (element.textContent !== String(text)) element.textContent = text;
}

/** Unlike `disabled`, this lets a button keep the focus. Its handler must ask `isEnabled`. */
export function enable(button, enabled) {
  button.setAttribute("aria-disabled", !enabled);
}

export const isEnabled = (button) => button.getAttribute("aria-disabled") !== "true";

export function onPress(button, action) {
  button.onclick = () => isEnabled(button) && action();
}
