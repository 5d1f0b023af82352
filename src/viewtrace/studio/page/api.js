// The HTTP client. /openapi.json describes the API.

const cameraId = crypto.randomUUID();

async function sendRequest(method, path, query = {}, body = undefined) {
  const parameters = Object.entries(query).filter(([, value]) => value != null);
  const response = await fetch(`api/${path}?${new URLSearchParams(parameters)}`, { method, body }).catch(async () => {
    throw new Error(await describeFetchFailure(body));
  });
  if (response.ok) return response.headers.get("content-type") === "application/json" && response.status !== 204 ? response.json() : response.blob();
  const errorBody = await response.json().catch(() => ({}));
  const fallback = response.status === 413 ? "That is too large to upload at once." : `The studio failed (${response.status}).`;
  throw new Error(errorBody.detail ?? fallback);
}

/** `fetch` rejects an unreadable file with the same error as an unreachable server. */
async function describeFetchFailure(body) {
  for (const file of body instanceof FormData ? body.values() : []) {
    if (!(file instanceof File)) continue;
    const isReadable = await file.slice(0, 1).arrayBuffer().catch(() => false);
    if (!isReadable) return `${file.name}: the file cannot be read.`;
  }
  return "The studio is not answering. Is “viewtrace studio” still running?";
}

function createFormData(files, field = "files") {
  const data = new FormData();
  for (const file of files) data.append(field, file, file.relativePath ?? file.name);
  return data;
}

const createJsonBody = (value) => new Blob([JSON.stringify(value)], { type: "application/json" });

export const getModel = () => sendRequest("GET", "model");
export const getRevision = () => sendRequest("GET", "revision");
export const getObject = (label) => sendRequest("GET", "objects", { label });

export const recognizeFrame = (frame, query) => sendRequest("POST", `cameras/${cameraId}`, query, frame);
export const recognizeImage = (image, query) => sendRequest("POST", "recognize", query, image);
export const resetCamera = () => sendRequest("DELETE", `cameras/${cameraId}`);

export const addViews = (label, files, selection) => sendRequest("POST", "objects", { label, ...selection }, createFormData(files));
export const addCorrection = (label, frame, box, viewId) => sendRequest("POST", "corrections", { label, box, view_id: viewId }, createFormData([frame]));
export const previewViews = (recordingId, label, files, box) => sendRequest("POST", `previews/${recordingId}`, { label, box }, createFormData(files));
export const learnBackground = (files) => sendRequest("POST", "background", {}, createFormData(files));

export const discoverGroups = (file, frameRate) => sendRequest("POST", "discovery/groups", { frame_rate: frameRate }, createFormData([file], "file"));
export function trainGroups(file, clips) {
  const data = createFormData([file], "file");
  data.append("clips", JSON.stringify(clips));
  return sendRequest("POST", "discovery/objects", {}, data);
}

export const renameObject = (label, newLabel) => sendRequest("PATCH", "objects", { label, new_label: newLabel });
export const mergeObjects = (label, targetLabel) => sendRequest("POST", "merge", { label, target_label: targetLabel });
export const removeObject = (label) => sendRequest("DELETE", "objects", { label });
export const moveClip = (clipId, label) => sendRequest("PATCH", `clips/${clipId}`, { label });
export const removeClip = (clipId) => sendRequest("DELETE", `clips/${clipId}`);
export const removeView = (viewId) => sendRequest("DELETE", `views/${viewId}`);
export const undoEdit = () => sendRequest("POST", "undo");

export const groupFiles = (paths) => sendRequest("POST", "files/group", {}, createJsonBody(paths));
export const convertFile = (file) => sendRequest("POST", "files/convert", {}, createFormData([file], "file"));
