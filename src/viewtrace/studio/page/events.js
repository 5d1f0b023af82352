// Subscriptions and timers.

/** Returns [subscribe, emit]. */
export function createEmitter() {
  const listeners = [];
  return [(listener) => listeners.push(listener), (value) => listeners.forEach((listener) => listener(value))];
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Make the browser ask for confirmation before it leaves the page, whenever `hasUnsavedWork()` is true. */
export function guardUnload(hasUnsavedWork) {
  addEventListener("beforeunload", (event) => {
    if (hasUnsavedWork()) event.preventDefault();
  });
}
