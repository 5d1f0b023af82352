// Feedback during a recording: what is taken for the object, and the views that it adds.

import * as api from "./api.js";
import { $, formatCount, setText } from "./dom.js";
import { sleep } from "./events.js";
import { showHint, showViews } from "./training.js";

const POLL_INTERVAL_MS = 100;
const BATCH_SIZE = 8; // frames; motion segmentation needs several
const SUFFICIENT_VIEW_COUNT = 60; // With a hand-held object, nearly every frame adds a view.

export async function runPreviewLoop(recording) {
  let [nextIndex, viewCount] = [0, 0];
  showInset("Looking for the object…", null);
  while (recording.isActive) {
    await sleep(POLL_INTERVAL_MS);
    if (!recording.isActive || recording.frames.length < nextIndex + BATCH_SIZE) continue;
    // A lagging preview drops frames, unless it is tracking a box.
    const startIndex = recording.box ? nextIndex : Math.max(nextIndex, recording.frames.length - 2 * BATCH_SIZE);
    const batch = recording.frames.slice(startIndex, startIndex + 2 * BATCH_SIZE);
    nextIndex = startIndex + batch.length;
    const result = await api.previewViews(recording.id, recording.label, batch, recording.box).catch((error) => error);
    if (!recording.isActive) return;
    viewCount += result.new_views ?? 0;
    if (result instanceof Error) showHint(`${result.message} Still recording.`);
    else if (result.object_found) showProgress(result, viewCount);
    else {
      showInset("No object found", null);
      showHint(recording.box ? "The box has lost the object. Finish, and drag another." : "No object found. Hold it in view, large and well lit.", true);
    }
  }
}

function showProgress({ pictures, highlight, enough }, viewCount) {
  const imageUrl = highlight ?? $("inset-image").getAttribute("src");
  showInset(imageUrl ? "Taken for the object" : "Nothing new", imageUrl);
  showViews(pictures, true);
  const progressHint = viewCount < SUFFICIENT_VIEW_COUNT ? "Keep turning it." : "That is plenty, if every side has been shown.";
  const hint = enough ? "More of this adds nothing: show another side, or finish." : progressHint;
  showHint(`${formatCount(viewCount, "new view")}. ${hint}`, enough);
}

function showInset(caption, imageUrl) {
  setText($("inset-caption"), caption);
  if (imageUrl) $("inset-image").src = imageUrl;
  else $("inset-image").removeAttribute("src");
}
