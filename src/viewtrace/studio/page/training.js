// The training panel: a queue of clips, the result of each, and the new views.

import * as api from "./api.js";
import { $, createButton, createElement, createImage, createName, formatCount, setText } from "./dom.js";
import { guardUnload } from "./events.js";
import { resolveLabel, validateLabel } from "./labels.js";
import { model, onModelChange, runEdit } from "./model.js";
import { clearSelection } from "./selection.js";

const DEFAULT_HINT = "Show it large, before a plain backdrop if you can. If other things move, drag a box around it.";

const results = $("training-results");
const queue = [];
let isTraining = false;

export const getEnteredLabel = () => $("name").value.trim();

export function showHint(text, isEmphasized = false) {
  setText($("training-hint"), text);
  $("training-hint").classList.toggle("emphasized", isEmphasized);
}

export function showViews(urls, append = false) {
  $("views").replaceChildren(...(append ? $("views").children : []), ...urls.map((url) => createImage(url, "A learned view")));
  $("views").scrollTop = append ? $("views").scrollHeight : 0;
}

/** Remove what earlier training has left in the panel, except a failed recording, which exists nowhere else. */
export function resetPanel() {
  if (isTraining) return;
  showHint(model.can_teach ? DEFAULT_HINT : `A ${model.method} learns all its objects at once, with “viewtrace learn”.`);
  showViews([]);
  for (const row of results.querySelectorAll("li:not(.unsaved)")) row.remove();
}

/** A clip is { label, name, files, selection, isRecording }. Each is trained and saved on its own. */
export async function trainClips(clips, skippedPaths = []) {
  resetPanel();
  queue.push(...clips.map((clip) => ({ clip, row: results.appendChild(createRow(clip, "Waiting")) })));
  if (skippedPaths.length) results.append(createRow({ name: skippedPaths[0] }, describeSkipped(skippedPaths.length - 1)));
  if (isTraining) return;
  isTraining = true;
  const [outcomes, resolvedLabels] = [[], new Map()];
  while (queue.length) outcomes.push(await runJob(queue.shift(), resolvedLabels));
  isTraining = false;
  showSummary(outcomes);
}

const describeSkipped = (otherCount) => `Skipped${otherCount ? `, with ${formatCount(otherCount, "other file")}` : ""}: a raw photo, or in no object's directory.`;
const createRow = ({ name }, status) => createElement("li", {}, createName(name), createElement("span", {}, status));

/** `resolvedLabels` caches the user's choices, so that each similar label is queried once. */
async function runJob({ clip, row }, resolvedLabels) {
  $("stop-training").hidden = !queue.length;
  row.lastChild.textContent = "Learning…";
  results.scrollTop = row.offsetTop - results.clientHeight / 2;
  showHint(`Learning “${clip.label}”…`);
  try {
    if (validateLabel(clip.label)) throw new Error(validateLabel(clip.label));
    if (!resolvedLabels.has(clip.label)) resolvedLabels.set(clip.label, await resolveLabel(clip.label));
    const label = resolvedLabels.get(clip.label);
    if (label === null) throw new Error("Cancelled.");
    const { new_views: viewCount, pictures } = await runEdit(() => api.addViews(label, clip.files, clip.selection));
    const message = viewCount ? `Learned ${formatCount(viewCount, "new view")} of “${label}”.` : `Nothing new: it already knows “${label}” like this.`;
    row.lastChild.textContent = message;
    showViews(pictures);
    for (const failed of results.querySelectorAll(".unsaved")) if (failed.dataset.label === clip.label) failed.remove();
    if (getEnteredLabel() === clip.label) $("name").value = "";
    if (clip.selection?.box) clearSelection();
    return { row, message, viewCount };
  } catch (error) {
    showFailure(clip, row, error.message);
    return null;
  }
}

function showFailure(clip, row, message) {
  const createAction = (text, action) => createButton({ className: "link" }, () => {
    row.remove();
    $("record").focus();
    action();
  }, text);
  row.dataset.label = clip.label;
  row.className = clip.isRecording ? "failed unsaved" : "failed";
  row.lastChild.textContent = message.replace(`${clip.name}: `, "");
  row.append(createAction("Try again", () => trainClips([clip])));
  if (clip.isRecording) row.append(createAction("Discard", resetPanel));
}

function showSummary(outcomes) {
  const [first] = outcomes;
  if (outcomes.length !== 1) return showHint(`Learned ${outcomes.filter(Boolean).length} of ${formatCount(outcomes.length, "clip")}.`, outcomes.includes(null));
  if (!first) return showHint("That was not learned.", true);
  first.row.remove();
  showHint(first.viewCount ? `${first.message} If the bright part is not the object, undo.` : first.message);
}

$("stop-training").onclick = () => {
  for (const { row } of queue.splice(0)) row.lastChild.textContent = "Stopped.";
  $("stop-training").hidden = true;
};
showHint(DEFAULT_HINT);
onModelChange(() => {
  $("training-controls").disabled = !model.can_teach;
  $("background").hidden = !model.can_learn_background;
  resetPanel();
});
guardUnload(() => isTraining || results.querySelector(".unsaved"));
