// The client's copy of the model state, the wrapper for every request that edits it, and the save status.

import * as api from "./api.js";
import { $, setText } from "./dom.js";
import { createEmitter, guardUnload } from "./events.js";
import { hideNotification, showNotification } from "./messages.js";

const collator = new Intl.Collator(undefined, { numeric: true });
const [onModelChange, emitModelChange] = createEmitter();
export { onModelChange };

/** Its `objects` are in natural order. */
export let model = { objects: [] };

let lastRefresh = Promise.resolve();
let pendingEditCount = 0;
let hasEditFailed = false;
let hasRefreshFailed = false;

export const findObject = (text) => model.objects.find(({ label }) => String(label).normalize() === String(text).normalize());
export const isEditPending = () => pendingEditCount > 0;

/** Requests are serialized, so that an older state cannot replace a newer one. */
export function refreshModel() {
  const refresh = lastRefresh.then(api.getModel).then(setModel);
  lastRefresh = refresh.then(() => false, () => true).then((hasFailed) => {
    hasRefreshFailed = hasFailed;
    showStatus();
  });
  return refresh;
}

export async function synchronizeModel(revision) {
  if (hasRefreshFailed || revision !== model.revision) await refreshModel();
}

function setModel(state) {
  if (state.revision === model.revision && state.last_change === model.last_change) return;
  model = state;
  model.objects.sort((first, second) => collator.compare(first.label, second.label));
  hideNotification(); // It refers to an earlier state.
  emitModelChange();
}

/** Resolves to the result of `request` once `model` includes the edit. */
export async function runEdit(request) {
  pendingEditCount += 1;
  hideNotification();
  showStatus();
  try {
    const result = await request();
    hasEditFailed = false;
    await refreshModel().catch(() => {}); // The edit is saved, and the inference loop reports this error.
    return result;
  } catch (error) {
    hasEditFailed = true;
    throw error;
  } finally {
    pendingEditCount -= 1;
    showStatus();
  }
}

/** `runEdit` that shows `confirmation` or the error, and resolves to whether it succeeded. */
export async function editModel(request, confirmation) {
  const error = await runEdit(request).then(() => null, (error) => error);
  showNotification(error ?? confirmation);
  return !error;
}

function getSaveStatus() {
  if (isEditPending()) return "Saving…";
  if (hasEditFailed) return "Not saved";
  return hasRefreshFailed ? "Unavailable" : "Saved";
}

function showStatus() {
  setText($("file"), model.file ?? "");
  setText($("save-status"), getSaveStatus());
  $("save-status").classList.toggle("error", !isEditPending() && (hasEditFailed || hasRefreshFailed));
  // Unlike `disabled`, this keeps the keyboard focus between consecutive undos.
  $("undo").ariaDisabled = isEditPending() || !model.last_change;
  $("undo").title = model.last_change ?? "Nothing to undo";
  if (!model.revision) setText($("no-objects"), "The model could not be loaded.");
}

$("undo").onclick = () => $("undo").ariaDisabled === "true" || editModel(api.undoEdit, `Undone: ${model.last_change}`);
guardUnload(isEditPending);
