// Opening image and video files, and the controls for pausing and scrubbing.

import * as api from "./api.js";
import { $, setText } from "./dom.js";
import { hideNotification } from "./messages.js";
import { closeSource, image, isVideoFile, onSourceChange, showSource, video } from "./source.js";

/** The server converts a format that the browser cannot decode, such as HEIC or HEVC. */
export async function openFile(file) {
  hideNotification();
  let signal = closeSource(`Opening ${file.name}`);
  try {
    const media = await loadMedia(file).catch(async () => {
      signal.throwIfAborted();
      signal = closeSource(`Converting ${file.name}`);
      const converted = await api.convertFile(file);
      signal.throwIfAborted();
      return loadMedia(converted);
    });
    if (!signal.aborted) showSource(media, file);
  } catch (error) {
    if (!signal.aborted) closeSource(error instanceof DOMException ? `This browser cannot show ${file.name}` : error.message);
  }
}

async function loadMedia(blob) {
  const media = blob.type.startsWith("image/") ? image : video;
  media.src = URL.createObjectURL(blob);
  await (media === image ? image.decode() : video.play());
  if (media === video && !(video.videoWidth && Number.isFinite(video.duration))) throw new DOMException("The file has no seekable video track.");
  return media;
}

const formatTime = (seconds) => `${Math.floor(seconds / 60)}:${(Math.floor(10 * (seconds % 60)) / 10).toFixed(1).padStart(4, "0")}`;

function updateControls() {
  $("playback").hidden = !isVideoFile();
  if (!isVideoFile()) return;
  setText($("play"), video.paused ? "Play" : "Pause");
  setText($("time"), formatTime(video.currentTime));
  Object.assign($("timeline"), { max: video.duration, value: video.currentTime, ariaValueText: formatTime(video.currentTime) });
}

/** `play` rejects if the video is paused before it has started. */
export const resumePlayback = () => video.play().catch(() => {});

$("play").onclick = () => (video.paused ? resumePlayback() : video.pause());
$("timeline").onpointerdown = () => video.pause();
$("timeline").oninput = () => {
  video.pause();
  video.currentTime = $("timeline").valueAsNumber;
};
for (const type of ["play", "pause", "timeupdate"]) video.addEventListener(type, updateControls);
onSourceChange(updateControls);
