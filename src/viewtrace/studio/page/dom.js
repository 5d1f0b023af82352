// DOM and formatting utilities. Labels are only ever inserted as text.

const INTERACTION_TIMEOUT_MS = 1500;

export const $ = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const createImage = (src, alt = "") => createElement("img", { src, alt });
export const createName = (name) => createElement("bdi", { title: name }, name);

/** A button that ignores the second click of a double click. Its `value` identifies it in `renderChildren`. */
export function createButton(properties, action, ...children) {
  return createElement("button", { type: "button", onclick: ({ detail }) => detail > 1 || action(), ...properties }, ...children);
}

/** `replaceChildren` that moves the focus to the new button with the same `value`, or else to the nearest. */
export function renderChildren(container, children) {
  const listButtons = () => [...container.querySelectorAll("button")];
  const focused = document.activeElement;
  const index = listButtons().indexOf(focused);
  container.replaceChildren(...children);
  if (index < 0) return;
  const buttons = listButtons();
  (buttons.find(({ value }) => value === focused.value) ?? buttons[index] ?? buttons.at(-1))?.focus({ preventScroll: true });
}

/** Setting unchanged text would make a screen reader repeat a live region. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Returns a function that tells whether the user is operating `element`, whose content must then not move. */
export function trackInteraction(element) {
  let activeUntil = 0;
  element.addEventListener("pointerenter", () => (activeUntil = Infinity));
  element.addEventListener("pointerleave", () => (activeUntil = performance.now() + INTERACTION_TIMEOUT_MS));
  return () => performance.now() < activeUntil || element.matches(":has(:focus-visible)");
}

/** Clear the canvas and return its context, scaled to CSS pixels at the device's resolution. */
export function resetContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** The bidi isolates keep a right-to-left label from reordering the text around it. */
export const isolateText = (text) => `\u2068${text}\u2069`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
