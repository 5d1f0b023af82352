// Captures the frames of a recording at a fixed rate.

import { sleep } from "./events.js";
import { createFrameFile } from "./source.js";

export const FRAME_RATE = 10; // per second
export const MIN_CAMERA_FRAMES = 8; // A shorter recording is an accident, such as a double click.
export const TOO_SHORT_MESSAGE = "That was too short, so nothing was learned. Record for a few seconds.";
export const CANCELLED_MESSAGE = "Cancelled. Nothing was learned.";

/** Appends to `recording.frames` while `recording.isActive`. The first frame is captured synchronously. */
export async function captureFrames(recording, maxFrameCount, onFull) {
  while (recording.isActive) {
    const interval = sleep(1000 / FRAME_RATE);
    if (recording.frames.push(createFrameFile()) === maxFrameCount) onFull();
    await interval;
  }
}
