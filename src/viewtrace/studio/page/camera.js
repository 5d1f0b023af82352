// Opening and switching cameras.

import { $ } from "./dom.js";
import { closeSource, isCamera, onSourceChange, showSource, video } from "./source.js";

const ERROR_MESSAGES = {
  NotAllowedError: "The browser does not allow this page to use the camera",
  NotFoundError: "No camera was found",
  NotReadableError: "Another program is using the camera",
};

export async function openCamera(deviceId) {
  const signal = closeSource("Waiting for the camera");
  try {
    const constraints = { width: 640, height: 480, ...(deviceId && { deviceId: { exact: deviceId } }) };
    const stream = await navigator.mediaDevices.getUserMedia({ video: constraints });
    const [track] = stream.getVideoTracks();
    if (signal.aborted) return track.stop();
    track.onended = () => closeSource("The camera was disconnected");
    video.srcObject = stream;
    await video.play();
    if (!signal.aborted) showSource(video);
  } catch (error) {
    if (!signal.aborted) closeSource(ERROR_MESSAGES[error.name] ?? "The camera cannot be opened");
  }
}

/** The list remains available without a camera, because the default one may be the one that fails. */
async function listCameras() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const cameras = devices.filter(({ kind, deviceId }) => kind === "videoinput" && deviceId);
  const placeholder = Object.assign(new Option("Choose a camera", ""), { disabled: true });
  $("cameras").replaceChildren(placeholder, ...cameras.map(({ label, deviceId }) => new Option(label, deviceId)));
  $("cameras").value = video.srcObject?.getVideoTracks()[0].getSettings().deviceId ?? "";
  $("cameras").hidden = cameras.length < 2;
  $("use-camera").hidden = isCamera() || cameras.length > 1;
}

onSourceChange(listCameras);
navigator.mediaDevices?.addEventListener("devicechange", listCameras);
$("use-camera").onclick = () => openCamera();
$("cameras").onchange = () => openCamera($("cameras").value);
