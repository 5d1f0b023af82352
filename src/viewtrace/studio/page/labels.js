// Comparing, searching and validating the labels that a user enters.

import { promptForChoice, promptForText } from "./dialogs.js";
import { findObject, model } from "./model.js";

/** Labels that differ only in case, accents or separators have the same key. */
const createKey = (label) => String(label).normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f\s_-]/g, "");

/** The objects whose labels contain every word of `query`. */
export function searchObjects(objects, query) {
  const terms = query.split(/\s+/).map(createKey);
  return objects.filter(({ label }) => terms.every((term) => createKey(label).includes(term)));
}

/** Returns the reason why `text` cannot be a label, or an empty string. */
export function validateLabel(text) {
  if (!text) return "First type the object's name.";
  const isReserved = createKey(text) === "unknown" && !findObject(text);
  return isReserved ? "“unknown” is the answer for objects that were not taught. Choose another name." : "";
}

/** Resolves to `text`, or to a similar label if the user means that one. Null if the user cancels. `pendingLabels` are not taught yet. */
export async function resolveLabel(text, excludedLabel, pendingLabels = []) {
  if (findObject(text)) return findObject(text).label;
  const labels = new Set([...model.objects.map(({ label }) => label), ...pendingLabels]);
  const similar = [...labels].filter((label) => label !== excludedLabel && createKey(label) === createKey(text));
  if (!similar.length) return text;
  const choices = similar.map((label) => [label, `Yes, it is “${label}”`]);
  const title = `Is “${text}” an object that is already ${similar.every(findObject) ? "taught" : "named"}?`;
  return promptForChoice(title, [...choices, [text, `No, “${text}” is another object`]]);
}

export async function promptForLabel(title, defaultValue = "", excludedLabel = undefined) {
  const text = await promptForText(title, defaultValue, validateLabel);
  return text === null ? null : resolveLabel(text, excludedLabel);
}
