// The panel that teaches several objects at once: record or choose a video, name its groups, and teach them.

import * as api from "./api.js";
import { CANCELLED_MESSAGE, FRAME_RATE, MIN_CAMERA_FRAMES, TOO_SHORT_MESSAGE, captureFrames } from "./capture.js";
import { promptForChoice, promptForFiles } from "./dialogs.js";
import { focusFirstGroup, hasGroups, removeNamedGroups, resolveClips, showGroups } from "./discovery-groups.js";
import { $, formatCount, isolateText, setText } from "./dom.js";
import { guardUnload } from "./events.js";
import { hideNotification } from "./messages.js";
import { runEdit } from "./model.js";
import * as source from "./source.js";

const MAX_FRAMES = 5 * 60 * FRAME_RATE;
const DEFAULT_HINT = "Show the objects one after another, turning each. Between two, leave the scene empty for a second or two.";

let recording = null;
/** { file, frameRate, isBusy, isTaught }. The server stores nothing between requests, so a recording exists only here. */
let video = null;

export const isDiscoveryOpen = () => !$("discovery").hidden;
const hasUnsavedVideo = () => video !== null && !video.isTaught;

export function setDiscoveryOpen(isOpen) {
  finishRecording();
  [$("training").hidden, $("discovery").hidden] = [isOpen, !isOpen];
  setText($("drop-train-hint"), isOpen ? "a video of several objects" : "videos, photos or directories");
}

/** Replace the current video with the only one of `files`. */
export async function discoverInFiles(files) {
  if (files.length > 1) return showState(`Give one video, not ${files.length} files.`, true);
  finishRecording();
  if (await discardVideo()) findGroups({ file: files[0] });
}

function toggleRecording() {
  if (recording) return finishRecording();
  if (source.isVideoFile()) return discoverInFiles([source.openedFile]);
  if (!source.isCamera()) return showState("There is no camera picture. Use the camera, or choose a video.", true);
  recording = { frames: [], isActive: true };
  document.body.classList.add("recording");
  hideNotification();
  showState(DEFAULT_HINT);
  captureFrames(recording, MAX_FRAMES, finishRecording);
}

function stopRecording(reason) {
  const { frames } = Object.assign(recording, { isActive: false });
  recording = null;
  document.body.classList.remove("recording");
  showState(reason, true);
  return frames;
}

function finishRecording() {
  if (!recording) return;
  if (recording.frames.length < MIN_CAMERA_FRAMES) return stopRecording(TOO_SHORT_MESSAGE);
  // Concatenated JPEG images are a Motion JPEG video, so the limit on a request's file count does not apply.
  findGroups({ file: new File(stopRecording(""), "Camera", { type: "video/x-motion-jpeg" }), frameRate: FRAME_RATE });
}

function cancelRecording() {
  if (!recording) return;
  stopRecording(CANCELLED_MESSAGE);
  $("record-several").focus();
}

async function findGroups(current) {
  video = Object.assign(current, { isBusy: true });
  showState("Looking for the objects…");
  moveFocus(() => $("discovery-title").focus());
  const result = await api.discoverGroups(current.file, current.frameRate).catch((error) => error);
  if (video !== current) return;
  current.isBusy = false;
  if (result instanceof Error) return showState(result.message, true);
  showGroups(result.groups);
  showState(`Found ${formatCount(result.groups.length, "group")}. Groups with the same name become one object, and those without a name are skipped.`);
  moveFocus(focusFirstGroup);
}

async function trainGroups() {
  const [current, clips] = [video, await resolveClips()];
  if (!clips) return;
  if (!clips.length) {
    showState("First type the name of at least one group.", true);
    return focusFirstGroup();
  }
  current.isBusy = true;
  showState("Learning…");
  const result = await runEdit(() => api.trainGroups(current.file, clips)).catch((error) => error);
  current.isBusy = false;
  if (result instanceof Error) showState(`${result.message} Nothing was learned; the groups and their names are still here.`, true);
  else {
    current.isTaught = true;
    const remainingCount = removeNamedGroups();
    if (!remainingCount) video = null;
    showState(describeTraining(result.objects) + (remainingCount ? ` Skipped ${formatCount(remainingCount, "group")}.` : ""));
  }
  moveFocus(() => (video ? $("train-groups") : $("record-several")).focus());
}

function describeTraining(objects) {
  const describeObject = ({ label, new_views: viewCount }) => `${formatCount(viewCount, "new view")} of “${isolateText(label)}”`;
  return `Learned ${new Intl.ListFormat("en").format(objects.map(describeObject))}.`;
}

/** Resolves to false if the video is being taught, or the user keeps it. */
async function discardVideo() {
  if (isTraining()) return false;
  if (hasUnsavedVideo() && (video.frameRate || hasGroups())) {
    if (!(await promptForChoice(`Nothing has been taught from “${video.file.name}” yet.`, [[true, "Discard it"]]))) return false;
  }
  video = null;
  showGroups([]);
  showState(DEFAULT_HINT);
  return true;
}

const isTraining = () => Boolean(video?.isBusy) && hasGroups();

/** Calls `focus` unless the user has moved on to a control outside the panel. */
function moveFocus(focus) {
  if (document.activeElement === document.body || $("discovery").contains(document.activeElement)) focus();
}

function showState(hint, isEmphasized = false) {
  setText($("discovery-hint"), hint);
  $("discovery-hint").classList.toggle("emphasized", isEmphasized);
  updateControls();
}

function updateControls() {
  const idleText = source.isVideoFile() ? "Find the objects in this video" : "Record";
  setText($("record-several"), recording ? "Finish" : idleText);
  setText($("open-discovery"), hasUnsavedVideo() ? "Name the groups" : "Teach several at once");
  setText($("discard-groups"), video?.isTaught ? "Done" : "Discard");
  $("record-several").hidden = video !== null;
  $("cancel-several").hidden = !recording;
  $("discovery-file").hidden = Boolean(recording || video);
  $("train-groups").hidden = !hasGroups();
  $("retry-discovery").hidden = !video || video.isBusy || hasGroups();
  $("discard-groups").hidden = !video;
  $("discovery-controls").disabled = isTraining();
}

$("open-discovery").onclick = () => {
  setDiscoveryOpen(true);
  $("discovery-title").focus();
};
$("close-discovery").onclick = () => {
  setDiscoveryOpen(false);
  $("open-discovery").focus();
};
$("record-several").onclick = toggleRecording;
$("cancel-several").onclick = cancelRecording;
$("discovery-file").onclick = () => promptForFiles({}, discoverInFiles);
$("retry-discovery").onclick = () => findGroups(video);
$("discard-groups").onclick = async () => (await discardVideo()) && $("record-several").focus();
$("discovery-form").onsubmit = (event) => {
  event.preventDefault();
  trainGroups();
};
addEventListener("keydown", ({ key }) => key === "Escape" && cancelRecording());
source.onSourceChange(() => {
  finishRecording();
  updateControls();
});
guardUnload(() => recording || hasUnsavedVideo());
showState(DEFAULT_HINT);
