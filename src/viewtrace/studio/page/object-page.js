// One object's clips, views and confusable objects, and the edits that apply to them.

import * as api from "./api.js";
import { promptForChoice, promptForText } from "./dialogs.js";
import { setDiscoveryOpen } from "./discovery.js";
import { $, createButton, createElement, createImage, createName, formatCount, formatPercent, renderChildren, setText } from "./dom.js";
import { promptForLabel } from "./labels.js";
import { editModel, findObject, model, onModelChange } from "./model.js";

let openLabel = null;
let requestCount = 0;

export function openObjectPage(label) {
  openLabel = findObject(label)?.label ?? null;
  if (openLabel === null) return;
  for (const id of ["clips", "confusable"]) $(id).replaceChildren();
  [$("objects").hidden, $("object-page").hidden] = [true, false];
  renderPage();
  $("object-name").focus();
}

function closePage() {
  const row = $("object-list").querySelector(`[value="${CSS.escape(openLabel)}"]`);
  const hadFocus = $("object-page").contains(document.activeElement);
  openLabel = null;
  [$("objects").hidden, $("object-page").hidden] = [false, true];
  if (hadFocus) (row ?? $("object-search")).focus();
}

async function renderPage() {
  const [label, requestId] = [openLabel, ++requestCount];
  $("object-thumbnail").src = findObject(label).thumbnail;
  setText($("object-name"), String(label));
  setText($("object-summary"), model.can_edit_clips ? "Loading…" : `A ${model.method} does not store its views.`);
  $("add-views").hidden = $("forget").hidden = !model.can_teach;
  $("merge").hidden = !model.can_edit_clips || model.objects.length < 2;
  if (!model.can_edit_clips) return;
  const details = await api.getObject(label).catch((error) => error);
  if (requestId !== requestCount || label !== openLabel) return;
  if (details instanceof Error) return setText($("object-summary"), details.message);
  const viewCount = details.clips.flatMap(({ views }) => views).length;
  setText($("object-summary"), `${formatCount(viewCount, "view")} in ${formatCount(details.clips.length, "clip")}`);
  renderChildren($("confusable"), details.confusable.filter((other) => findObject(other.label)).map(createConfusableRow));
  renderChildren($("clips"), details.clips.map(createClipRow));
}

const createLink = (text, ariaLabel, value, action) => createButton({ className: "link", ariaLabel, value }, action, text);

function createConfusableRow({ label, similarity }) {
  return createElement(
    "li",
    { className: "row" },
    createButton({ className: "object", value: label }, () => openObjectPage(label), createImage(findObject(label).thumbnail), createName(label)),
    createElement("span", { className: "hint" }, `${formatPercent(similarity)} alike`),
    createLink("Merge", `Merge into ${label}`, `merge ${label}`, () => mergeInto(label)),
  );
}

function createClipRow({ clip_id: clipId, source, views }) {
  // A correction's source continues with a checksum and a box.
  const name = source.replace(/^(Correction) [0-9a-f]{8}( [-\d,]+)?$/, "$1") || "Clip";
  const removeClip = () => editModel(() => api.removeClip(clipId), `Removed “${name}”. Undo brings it back.`);
  const heading = createElement(
    "div",
    { className: "row" },
    createName(name),
    createLink("Move", `Move ${name}`, `move ${clipId}`, () => moveClip(clipId, name)),
    createLink("Remove", `Remove ${name}`, clipId, removeClip),
  );
  return createElement("li", {}, heading, createElement("ul", { className: "views" }, ...views.map((view, index) => createView(view, `view ${index + 1} of ${name}`))));
}

function createView({ view_id: viewId, thumbnail }, description) {
  const removeView = () => editModel(() => api.removeView(viewId), "Removed the view. Undo brings it back.");
  const button = createButton({ ariaLabel: `Remove ${description}`, title: "Remove this view", value: viewId }, removeView, "×");
  return createElement("li", {}, ...(thumbnail ? [createImage(thumbnail, description)] : []), button);
}

async function moveClip(clipId, name) {
  const label = await promptForLabel(`Move “${name}” to which object?`);
  if (label !== null && label !== openLabel) editModel(() => api.moveClip(clipId, label), `Moved “${name}” to “${label}”.`);
}

async function mergeInto(targetLabel) {
  const label = openLabel;
  if (await editModel(() => api.mergeObjects(label, targetLabel), `Merged “${label}” into “${targetLabel}”.`)) openObjectPage(targetLabel);
}

async function promptForMerge() {
  const validate = (text) => ([undefined, openLabel].includes(findObject(text)?.label) ? "Type the name of another taught object." : "");
  const text = await promptForText(`Merge “${openLabel}” into which object?`, "", validate);
  if (text !== null) mergeInto(findObject(text)?.label ?? text);
}

async function renameObject() {
  const label = openLabel;
  const newLabel = await promptForLabel(`Rename “${label}”`, label, label);
  if (newLabel === null || newLabel === label) return;
  if (model.can_edit_clips && findObject(newLabel)) {
    if (await promptForChoice(`“${newLabel}” already exists.`, [[true, `Merge “${label}” into it`]])) mergeInto(newLabel);
  } else if (await editModel(() => api.renameObject(label, newLabel), `Renamed “${label}” to “${newLabel}”.`)) {
    openObjectPage(newLabel);
  }
}

$("close-object-page").onclick = closePage;
$("object-page").addEventListener("keydown", ({ key }) => key === "Escape" && closePage());
$("rename").onclick = renameObject;
$("merge").onclick = promptForMerge;
$("forget").onclick = ({ detail }) => detail > 1 || editModel(() => api.removeObject(openLabel), `Forgot “${openLabel}”. Undo brings it back.`);
$("add-views").onclick = () => {
  setDiscoveryOpen(false);
  $("name").value = openLabel;
  $("record").focus();
};
onModelChange(() => openLabel === null || (findObject(openLabel) ? renderPage() : closePage()));
