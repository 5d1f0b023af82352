// The user-drawn bounding box, and the mapping between frame and stage coordinates.

import { $ } from "./dom.js";
import { createEmitter } from "./events.js";
import { getFrameSize, isVideoFile, onSourceChange, video } from "./source.js";

const MIN_BOX_SIZE = 16; // frame pixels
const KEYBOARD_STEP = 10; // frame pixels
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const stage = $("overlay");
const [onSelectionChange, emitSelectionChange] = createEmitter();
export { onSelectionChange };

/** [left, top, right, bottom] in frame pixels, or null. */
export let selectedBox = null;

/** The transform from frame pixels to stage pixels. */
export function getStageTransform() {
  const [width, height] = getFrameSize();
  const scale = Math.min(stage.clientWidth / width, stage.clientHeight / height);
  return new DOMMatrix([scale, 0, 0, scale, (stage.clientWidth - scale * width) / 2, (stage.clientHeight - scale * height) / 2]);
}

export const clearSelection = () => setSelection(null);

function setSelection(box) {
  selectedBox = box;
  $("clear-selection").hidden = !box;
  emitSelectionChange();
}

const isLargeEnough = ([left, top, right, bottom]) => Math.min(right - left, bottom - top) >= MIN_BOX_SIZE;
const clampToFrame = (coordinates) => coordinates.map((value, index) => Math.round(Math.min(getFrameSize()[index % 2], Math.max(0, value))));

function getFramePoint({ offsetX, offsetY }) {
  const { x, y } = getStageTransform().inverse().transformPoint({ x: offsetX, y: offsetY });
  return clampToFrame([x, y]);
}

/** In a video file, a box is valid only for the frame on which it is drawn. */
function freezeFrame() {
  if (isVideoFile()) video.pause();
}

stage.onpointerdown = (downEvent) => {
  if (downEvent.button || !downEvent.isPrimary) return;
  const [x, y] = getFramePoint(downEvent);
  freezeFrame();
  clearSelection();
  stage.setPointerCapture(downEvent.pointerId);
  stage.onpointermove = (moveEvent) => {
    if (moveEvent.pointerId !== downEvent.pointerId) return;
    const [endX, endY] = getFramePoint(moveEvent);
    const box = [Math.min(x, endX), Math.min(y, endY), Math.max(x, endX), Math.max(y, endY)];
    setSelection(isLargeEnough(box) ? box : null);
  };
};
stage.onlostpointercapture = () => (stage.onpointermove = null);

stage.onkeydown = (event) => {
  if (event.key === "Escape") return clearSelection();
  const direction = ARROW_DIRECTIONS[event.key];
  if (!direction || event.altKey || event.metaKey) return;
  event.preventDefault();
  freezeFrame();
  const [[dx, dy], [width, height]] = [direction.map((sign) => sign * KEYBOARD_STEP), getFrameSize()];
  if (!selectedBox) return setSelection(clampToFrame([width / 4, height / 4, 0.75 * width, 0.75 * height]));
  const offsets = event.shiftKey ? [0, 0, dx, dy] : [dx, dy, dx, dy];
  const box = clampToFrame(selectedBox.map((edge, index) => edge + offsets[index]));
  if (isLargeEnough(box)) setSelection(box);
};

$("clear-selection").onclick = () => {
  clearSelection();
  stage.focus({ preventScroll: true });
};
for (const type of ["play", "seeking"]) video.addEventListener(type, clearSelection);
onSourceChange(clearSelection);
