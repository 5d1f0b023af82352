// The inference loop. At most one request is in flight, so no queue adds latency.

import * as api from "./api.js";
import { assignColours } from "./colours.js";
import { $ } from "./dom.js";
import { createEmitter, sleep } from "./events.js";
import { showBanner } from "./messages.js";
import { model, onModelChange, refreshModel, synchronizeModel } from "./model.js";
import * as source from "./source.js";

const POLL_INTERVAL_MS = 1000;

const [onResult, emitResult] = createEmitter();
export { onResult };

/** The last response, with its `frame`, `mode`, `recognized` objects and `start` time. Null if it is obsolete. */
export let latestResult = null;

let generation = 0; // Changes whenever the response in flight becomes obsolete.
let streamGeneration = 0; // That of the frames in the server's stream.
let wakeLoop = () => {};

export async function runInferenceLoop() {
  for (;;) {
    try {
      await (needsInference() ? processFrame() : pollModel());
    } catch (error) {
      setResult(null);
      showBanner(error);
      await Promise.allSettled([refreshModel(), sleep(POLL_INTERVAL_MS)]);
    }
  }
}

function needsInference() {
  if (!source.isReady() || !model.objects.length || document.hidden) return false;
  return !source.isStill() || (!source.video.seeking && latestResult?.revision !== model.revision);
}

/** Another process may modify the model file. */
async function pollModel() {
  const wakeUp = new Promise((resolve) => (wakeLoop = resolve));
  if (!document.hidden) {
    await synchronizeModel((await api.getRevision()).revision);
    showBanner(null);
  }
  await Promise.race([wakeUp, sleep(POLL_INTERVAL_MS)]);
}

async function processFrame() {
  if (!source.isStill() && streamGeneration !== generation) {
    streamGeneration = generation;
    return api.resetCamera();
  }
  const [start, frameGeneration, mode] = [performance.now(), generation, $("modes").querySelector(":checked").value];
  const [nextFrame, frame] = [source.isStill() || source.waitForNextFrame(), source.captureJpeg()];
  const response = await (source.isStill() ? api.recognizeImage : api.recognizeFrame)(frame, { mode });
  await synchronizeModel(response.revision);
  showBanner(null);
  if (frameGeneration !== generation || response.revision !== model.revision) return;
  const recognized = response.found.filter(({ label }) => label !== null);
  assignColours([...recognized, ...(response.why?.hypotheses ?? [])].map(({ label }) => label));
  setResult({ ...response, frame, mode, recognized, start });
  dispatchEvent(new CustomEvent("inferenceend", { detail: { start, end: performance.now() } }));
  await nextFrame;
}

function setResult(result) {
  latestResult = result;
  emitResult(result);
}

function invalidateResult() {
  generation += 1;
  setResult(null);
  wakeLoop();
}

source.onSourceChange(invalidateResult);
for (const type of ["play", "pause"]) source.video.addEventListener(type, invalidateResult);
for (const type of ["seeking", "seeked"]) source.video.addEventListener(type, () => source.isStill() && invalidateResult());
$("modes").addEventListener("change", invalidateResult);
document.addEventListener("visibilitychange", () => wakeLoop());
onModelChange(() => (model.objects.length ? wakeLoop() : invalidateResult()));
