// The list of discovered groups, with a name field for each.

import { $, createElement, createImage, formatCount, setText } from "./dom.js";
import { resolveLabel, validateLabel } from "./labels.js";
import { model, onModelChange } from "./model.js";

/** Each is { appearances, input, element }. */
let rows = [];

const getText = ({ input }) => input.value.trim().normalize();
const listNamedRows = () => rows.filter(getText);
const listEnteredLabels = () => [...new Set(listNamedRows().map(getText))];

export const hasGroups = () => rows.length > 0;
export const focusFirstGroup = () => rows[0]?.input.focus();

export function showGroups(groups) {
  setRows(groups.map(createRow));
}

/** Returns the number of groups that remain. */
export function removeNamedGroups() {
  setRows(rows.filter((row) => !getText(row)));
  return rows.length;
}

/** Resolves to the clips of the named groups, or to null if the user cancels a prompt about a similar name. */
export async function resolveClips() {
  const labels = new Map();
  for (const text of listEnteredLabels()) {
    const label = await resolveLabel(text, undefined, [...labels.values()]);
    if (label === null) return null;
    labels.set(text, String(label));
  }
  return listNamedRows().flatMap((row) => row.appearances.map((indices) => ({ label: labels.get(getText(row)), frame_indices: indices })));
}

function createRow({ appearances, thumbnails }, index) {
  const title = `Group ${index + 1}`;
  const input = createElement("input", { ariaLabel: `Name of group ${index + 1}`, placeholder: "Its name, or empty to skip it", autocomplete: "off", dir: "auto" });
  input.setAttribute("list", "group-labels");
  input.oninput = () => {
    input.setCustomValidity(input.value.trim() && validateLabel(input.value.trim()));
    updateSubmitButton();
  };
  input.onchange = updateSuggestions;
  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault(); // The form would be submitted before the other groups have names.
    (input.parentElement.nextElementSibling?.querySelector("input") ?? $("train-groups")).focus();
  };
  const details = ` ${formatCount(appearances.flat().length, "frame")} in ${formatCount(appearances.length, "appearance")}`;
  const heading = createElement("h3", {}, title, createElement("span", {}, details));
  const images = createElement("div", { className: "views" }, ...thumbnails.map((url) => createImage(url, `A frame of ${title.toLowerCase()}`)));
  return { appearances, input, element: createElement("li", {}, heading, images, input) };
}

function setRows(newRows) {
  rows = newRows;
  $("groups").replaceChildren(...rows.map(({ element }) => element));
  updateSubmitButton();
  updateSuggestions();
}

function updateSubmitButton() {
  const count = listEnteredLabels().length;
  setText($("train-groups"), count ? `Teach ${formatCount(count, "object")}` : "Teach");
}

function updateSuggestions() {
  const labels = new Set([...listEnteredLabels(), ...model.objects.map(({ label }) => String(label))]);
  $("group-labels").replaceChildren(...labels.values().map((label) => new Option(label)));
}

onModelChange(updateSuggestions);
