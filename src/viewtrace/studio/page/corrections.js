// Correction of a frame's label. The most probable labels come first.

import * as api from "./api.js";
import { promptForChoice } from "./dialogs.js";
import { $, createButton, createElement, createImage, createName, renderChildren, trackInteraction } from "./dom.js";
import { latestResult, onResult } from "./inference.js";
import { promptForLabel, searchObjects } from "./labels.js";
import { showNotification } from "./messages.js";
import { isEditPending, model, onModelChange, runEdit } from "./model.js";
import { clearSelection, selectedBox } from "./selection.js";
import * as source from "./source.js";

const MAX_BUTTONS = 8;
const RANKING_INTERVAL_MS = 1000;
const CROP_SIDE = 112;

const isInUse = trackInteraction($("corrections"));
let ranking = []; // labels, most probable first
let rankingTime = null; // Null until the first result for a source.

/** `getLabel` may open a dialog, so the frame is captured before it is called. */
async function submitCorrection(getLabel) {
  if (isEditPending()) return;
  if (!latestResult) return showNotification("Wait for this picture's answer, then correct it.");
  const frame = source.createFrameFile(selectedBox ? undefined : latestResult.frame);
  const target = await findTarget(latestResult, frame);
  const label = target && (await getLabel());
  if (label === null) return;
  const result = await runEdit(() => api.addCorrection(label, frame, target.box, target.view_id));
  showNotification(describeCorrection(label, result), result.pictures[0]);
  if (!source.isStill()) clearSelection();
  $("correction-search").value = "";
  renderButtons();
}

function describeCorrection(label, { new_views: viewCount, replaced_labels: [replacedLabel] }) {
  if (replacedLabel !== undefined) return `Learned as “${label}”. That replaces your correction to “${replacedLabel}”.`;
  return viewCount ? `Learned as “${label}”.` : `Nothing new: it already knows “${label}” like this.`;
}

/** Resolves to the `box` and `view_id` of the object that the user means, or to null. */
async function findTarget({ recognized, mode }, frame) {
  if (selectedBox) return { box: selectedBox, view_id: recognized.find(({ box }) => containsCentre(selectedBox, box))?.view_id };
  // A wrong label usually has the correct box. Without a box, the server segments the frame.
  if (mode !== "locate") return recognized[0] ?? {};
  const [{ found }, bitmap] = await Promise.all([api.recognizeImage(frame, { mode, include_unknown: true }), createImageBitmap(frame)]);
  const choices = found.map((each) => [each, cropImage(bitmap, each.box), createName(each.label === null ? "not recognised" : `now “${each.label}”`)]);
  const target = await promptForChoice("Which object do you mean?", [...choices, [{}, "Another one: drag a box around it"]]);
  if (!target || target.box) return target;
  $("overlay").focus();
  showNotification("Drag a box around the object, then click its name again.");
  return null;
}

function containsCentre([left, top, right, bottom], box) {
  const [x, y] = [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
  return left <= x && x <= right && top <= y && y <= bottom;
}

function cropImage(bitmap, [left, top, right, bottom]) {
  const canvas = createElement("canvas", { width: CROP_SIDE, height: CROP_SIDE });
  const side = Math.max(right - left, bottom - top);
  canvas.getContext("2d").drawImage(bitmap, (left + right - side) / 2, (top + bottom - side) / 2, side, side, 0, 0, CROP_SIDE, CROP_SIDE);
  return canvas;
}

function createCorrectionButton({ label, thumbnail }) {
  const correct = () => submitCorrection(() => label).catch(showNotification);
  return createButton({ ariaLabel: `It is ${label}`, value: label }, correct, createImage(thumbnail), createName(label));
}

function renderButtons() {
  const getRank = ({ label }) => (ranking.includes(label) ? ranking.indexOf(label) : ranking.length);
  const matches = searchObjects(model.objects, $("correction-search").value).sort((first, second) => getRank(first) - getRank(second));
  renderChildren($("corrections"), matches.slice(0, MAX_BUTTONS).map(createCorrectionButton));
}

/** A button that moves just before a click would teach the wrong label. */
function updateRanking(result) {
  if (!result) return void (rankingTime = null);
  if (rankingTime !== null && (isInUse() || performance.now() - rankingTime < RANKING_INTERVAL_MS)) return;
  const candidates = result.found.flatMap(({ candidates }) => candidates).sort((first, second) => second.confidence - first.confidence);
  const labels = [...new Set(candidates.map(({ label }) => label))];
  rankingTime = performance.now();
  if (JSON.stringify(labels) === JSON.stringify(ranking)) return;
  ranking = labels;
  renderButtons();
}

function updatePanel() {
  $("correction-panel").hidden = !(source.isReady() && model.can_teach && model.objects.length);
  $("correction-search").hidden = model.objects.length <= MAX_BUTTONS && !$("correction-search").value;
  renderButtons();
}

$("correct-to-new").onclick = () => submitCorrection(() => promptForLabel("What is it?", $("correction-search").value.trim())).catch(showNotification);
$("correction-search").oninput = renderButtons;
onResult(updateRanking);
source.onSourceChange(updatePanel);
onModelChange(updatePanel);
