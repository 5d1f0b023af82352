// The frame source: a camera, a video file or an image file.

import { $ } from "./dom.js";
import { createEmitter } from "./events.js";

const MAX_SHORT_SIDE = 480; // pixels; the models use no higher resolution

export const [video, image] = [$("video"), $("image")];
const canvas = document.createElement("canvas");
const [onSourceChange, emitSourceChange] = createEmitter();
export { onSourceChange };

/** The displayed File, or null. */
export let openedFile = null;

let activeMedia = null;
let lifetime = new AbortController();

export const isReady = () => activeMedia !== null;
export const isImage = () => activeMedia === image;
export const isCamera = () => isReady() && !openedFile;
export const isVideoFile = () => activeMedia === video && !isCamera();
export const isStill = () => isImage() || (isVideoFile() && video.paused);

/** Returns a signal that is aborted by the next call, so that a slow source cannot replace a later one. */
export function closeSource(reason) {
  lifetime.abort();
  lifetime = new AbortController();
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  for (const media of [video, image]) {
    URL.revokeObjectURL(media.src);
    media.removeAttribute("src");
  }
  $("no-source-reason").textContent = reason;
  showSource(null);
  return lifetime.signal;
}

export function showSource(media, file = null) {
  [activeMedia, openedFile] = [media, file];
  video.hidden = media !== video;
  image.hidden = media !== image;
  $("overlay").hidden = media === null;
  $("no-source").hidden = media !== null;
  emitSourceChange();
}

/** The width and height of uploaded frames. All boxes use these coordinates. */
export function getFrameSize() {
  const size = isImage() ? [image.naturalWidth, image.naturalHeight] : [video.videoWidth, video.videoHeight];
  const scale = Math.min(1, MAX_SHORT_SIDE / Math.min(...size));
  return size.map((side) => Math.max(1, Math.round(side * scale)));
}

/** Encode the current frame as JPEG bytes. */
export function captureJpeg() {
  [canvas.width, canvas.height] = getFrameSize();
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = isImage() ? "high" : "low";
  context.drawImage(activeMedia, 0, 0, canvas.width, canvas.height);
  // Browsers defer `toBlob` to idle time, which the inference loop seldom leaves.
  return Uint8Array.fromBase64(canvas.toDataURL("image/jpeg", 0.88).split(",")[1]);
}

/** The server stores the name as the clip's source. */
export const createFrameFile = (jpeg = captureJpeg()) => new File([jpeg], openedFile?.name ?? "Camera", { type: "image/jpeg" });

/** Resolves on the next video frame, or after a timeout. */
export function waitForNextFrame() {
  return new Promise((resolve) => {
    video.requestVideoFrameCallback(resolve);
    setTimeout(resolve, 250);
  });
}
