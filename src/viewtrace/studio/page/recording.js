// Records a training clip while the button is held.

import { CANCELLED_MESSAGE, FRAME_RATE, MIN_CAMERA_FRAMES, TOO_SHORT_MESSAGE, captureFrames } from "./capture.js";
import { $, setText } from "./dom.js";
import { guardUnload } from "./events.js";
import { validateLabel } from "./labels.js";
import { hideNotification } from "./messages.js";
import { isEditPending } from "./model.js";
import { resumePlayback } from "./playback.js";
import { runPreviewLoop } from "./recording-preview.js";
import { clearSelection, selectedBox } from "./selection.js";
import * as source from "./source.js";
import { getEnteredLabel, resetPanel, showHint, trainClips } from "./training.js";

const MAX_FRAMES = 60 * FRAME_RATE;
const TAP_THRESHOLD_MS = 350; // A shorter press latches the recording on, for hands-free use.

const button = $("record");
let recording = null;

const isRecording = () => recording !== null;

function handlePress({ timeStamp }) {
  if (isRecording()) return finishRecording();
  const label = getEnteredLabel();
  if (validateLabel(label)) {
    showHint(validateLabel(label), true);
    return setTimeout(() => $("name").focus());
  }
  if (!source.isReady()) return showHint("There is no picture. Use the camera, or teach from files.", true);
  if (!source.isImage()) return startRecording(label, timeStamp);
  if (!isEditPending()) trainClips([{ label, name: source.openedFile.name, files: [source.createFrameFile()], selection: { box: selectedBox } }]);
}

function handleRelease({ timeStamp }) {
  if (isRecording() && timeStamp - recording.pressTime < TAP_THRESHOLD_MS) showState("Press again to finish");
  else finishRecording();
}

function startRecording(label, pressTime) {
  recording = { id: crypto.randomUUID(), label, pressTime, box: selectedBox, frames: [], isCamera: source.isCamera(), isActive: true };
  clearSelection();
  hideNotification();
  resetPanel();
  showHint("Turn it slowly, through every side.");
  showState("Let go to finish");
  captureFrames(recording, MAX_FRAMES, finishRecording); // It captures the frame with the box before playback resumes.
  runPreviewLoop(recording);
  if (source.isStill()) resumePlayback();
}

function stopRecording() {
  const stopped = Object.assign(recording, { isActive: false });
  recording = null;
  showState();
  return stopped;
}

function finishRecording() {
  if (!isRecording()) return;
  if (recording.isCamera && recording.frames.length < MIN_CAMERA_FRAMES) return cancelRecording(TOO_SHORT_MESSAGE);
  const { label, frames, box } = stopRecording();
  trainClips([{ label, name: frames[0].name, files: frames, selection: { box }, isRecording: true }]);
}

function cancelRecording(reason = CANCELLED_MESSAGE) {
  if (!isRecording()) return;
  stopRecording();
  resetPanel();
  showHint(reason, true);
}

function showState(text) {
  document.body.classList.toggle("recording", isRecording());
  const idleText = source.isImage() ? "Teach this picture" : source.isVideoFile() ? "Hold to teach from here" : "Hold and turn the object";
  setText(button, text ?? idleText);
}

const isPressKey = ({ key }) => key === " " || key === "Enter";

button.onpointerdown = (event) => {
  if (event.button || button.matches(":disabled")) return;
  button.setPointerCapture(event.pointerId);
  handlePress(event);
};
button.onpointerup = button.onpointercancel = handleRelease;
button.onkeydown = (event) => {
  if (!isPressKey(event)) return;
  event.preventDefault();
  if (!event.repeat) handlePress(event);
};
button.onkeyup = (event) => {
  if (!isPressKey(event)) return;
  event.preventDefault();
  handleRelease(event);
};
button.onclick = (event) => event.detail || handlePress(event); // Screen readers fire click without pointer events.
button.oncontextmenu = (event) => event.preventDefault();
$("name").onkeydown = (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault(); // The key's default action would click the newly focused button.
  button.focus();
};
$("cancel-recording").onclick = () => {
  cancelRecording();
  button.focus();
};
addEventListener("keydown", ({ key }) => key === "Escape" && cancelRecording());
// The next frame would not continue the clip. A video that loops seeks to its start.
for (const type of ["pause", "seeking"]) source.video.addEventListener(type, finishRecording);
source.onSourceChange(() => {
  finishRecording();
  showState();
});
guardUnload(isRecording);
