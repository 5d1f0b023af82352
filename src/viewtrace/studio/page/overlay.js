// Draws an inference result over the frame.

import { getColour } from "./colours.js";
import { $, formatPercent, isolateText, resetContext } from "./dom.js";
import { latestResult, onResult } from "./inference.js";
import { getStageTransform, onSelectionChange, selectedBox } from "./selection.js";

const NARROW_STAGE_WIDTH = 480;
const TRAIL_LENGTH = 30; // frames
const canvas = $("overlay");
const heatmap = document.createElement("canvas");
let trails = new Map(); // track id → the recent centres of its box

function updateTrails(result) {
  const tracked = result?.mode === "locate" ? result.recognized.filter(({ track_id: trackId }) => trackId !== null) : [];
  const extendTrail = ({ track_id: trackId, box: [left, top, right, bottom] }) => {
    const centre = { x: (left + right) / 2, y: (top + bottom) / 2 };
    return [trackId, [...(trails.get(trackId) ?? []), centre].slice(-TRAIL_LENGTH)];
  };
  trails = new Map(tracked.map(extendTrail));
}

function drawOverlay() {
  const context = resetContext(canvas);
  if (document.body.classList.contains("recording")) return; // Old answers would distract from the preview.
  if (latestResult?.why) drawEvidence(context, latestResult.why);
  // An unknown object's box is unreliable, so it is not drawn.
  for (const recognition of latestResult?.recognized ?? []) drawRecognition(context, recognition);
  if (selectedBox) {
    strokeBox(context, selectedBox, "#000");
    context.setLineDash([8, 6]);
    strokeBox(context, selectedBox, "#fff");
  }
}

function strokeBox(context, [left, top, right, bottom], colour) {
  const [from, to] = [{ x: left, y: top }, { x: right, y: bottom }].map((point) => getStageTransform().transformPoint(point));
  Object.assign(context, { strokeStyle: colour, lineWidth: 3, lineJoin: "round" });
  context.beginPath();
  context.roundRect(from.x, from.y, to.x - from.x, to.y - from.y, 6);
  context.stroke();
  return from;
}

function drawRecognition(context, { label, confidence, box, track_id: trackId }) {
  const corner = strokeBox(context, box, getColour(label));
  context.beginPath();
  for (const { x, y } of trails.get(trackId)?.map((point) => getStageTransform().transformPoint(point)) ?? []) context.lineTo(x, y);
  context.stroke();
  const codePoints = [...String(label)];
  const name = codePoints.length > 24 ? `${codePoints.slice(0, 23).join("")}…` : label;
  const text = `${isolateText(name)}${trails.has(trackId) ? ` #${trackId}` : ""}  ${formatPercent(confidence)}`;
  const fontSize = canvas.clientWidth < NARROW_STAGE_WIDTH ? 11 : 14;
  Object.assign(context, { font: `600 ${fontSize}px system-ui, sans-serif`, textBaseline: "middle", fillStyle: getColour(label) });
  const [width, height] = [context.measureText(text).width + fontSize, 1.7 * fontSize];
  const [x, y] = [Math.max(0, Math.min(corner.x - 1.5, canvas.clientWidth - width)), Math.max(0, corner.y - height - 4)];
  context.beginPath();
  context.roundRect(x, y, width, height, 6);
  context.fill();
  context.fillStyle = "#111114";
  context.fillText(text, x + fontSize / 2, y + height / 2 + 1);
}

/** Darken the frame, except where there is evidence. */
function drawEvidence(context, { evidence, corners: [[x, y], [rightX, rightY], [bottomX, bottomY]] }) {
  const gridSize = (heatmap.width = heatmap.height = evidence.length);
  const pixels = evidence.flat().flatMap((weight) => [255, 200, 40, 255 * weight]);
  heatmap.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(pixels), gridSize), 0, 0);
  context.save();
  context.fillStyle = "#111114c8";
  context.fillRect(0, 0, canvas.clientWidth, canvas.clientHeight);
  const { a, b, c, d, e, f } = getStageTransform().multiply(new DOMMatrix([rightX - x, rightY - y, bottomX - x, bottomY - y, x, y]));
  context.transform(a, b, c, d, e, f);
  context.globalCompositeOperation = "destination-out";
  context.drawImage(heatmap, 0, 0, 1, 1);
  Object.assign(context, { globalCompositeOperation: "source-over", globalAlpha: 0.2 });
  context.drawImage(heatmap, 0, 0, 1, 1);
  context.restore();
}

onResult(updateTrails);
onResult(drawOverlay);
onSelectionChange(drawOverlay);
new ResizeObserver(drawOverlay).observe(canvas);
