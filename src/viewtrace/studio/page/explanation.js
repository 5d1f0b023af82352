// The top hypotheses and their confidence history.

import { getColour } from "./colours.js";
import { $, createElement, createName, formatPercent, resetContext } from "./dom.js";
import { onResult } from "./inference.js";
import { model, onModelChange } from "./model.js";
import { isStill } from "./source.js";

const HISTORY_DURATION_MS = 10_000;
const AXIS_WIDTH = 40;
const MARGIN = 8;
let samples = [];

function showHypotheses(hypotheses) {
  const now = performance.now();
  const confidences = new Map(hypotheses.map(({ label, confidence }) => [label, confidence]));
  samples = [...samples.filter(({ time }) => now - time < HISTORY_DURATION_MS), { time: now, confidences }];
  // A still frame is processed once, and its result is constant.
  if (isStill()) samples = [now - HISTORY_DURATION_MS, now].map((time) => ({ time, confidences }));
  $("hypotheses").replaceChildren(...hypotheses.map(createLegendRow));
  drawHistory(now);
}

function createLegendRow({ label, confidence }) {
  const row = createElement("li", {}, createName(label), formatPercent(confidence));
  row.style.setProperty("--colour", getColour(label));
  return row;
}

function drawHistory(now) {
  const { clientWidth: width, clientHeight: height } = $("history");
  const context = resetContext($("history"));
  const timeToX = (time) => width - ((now - time) / HISTORY_DURATION_MS) * (width - AXIS_WIDTH);
  const confidenceToY = (confidence) => MARGIN + (1 - confidence) * (height - 2 * MARGIN);

  const fillStyle = getComputedStyle($("history")).color;
  Object.assign(context, { fillStyle, font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  for (const level of new Set([0, model.threshold ?? 0.5, 1])) {
    context.globalAlpha = 1;
    context.fillText(formatPercent(level), 0, confidenceToY(level));
    context.globalAlpha = 0.25;
    context.fillRect(AXIS_WIDTH, confidenceToY(level), width, 1);
  }
  context.globalAlpha = 1;
  for (const label of samples.at(-1).confidences.keys()) {
    Object.assign(context, { strokeStyle: getColour(label), lineWidth: 2.5 });
    context.beginPath();
    for (const { time, confidences } of samples) context.lineTo(timeToX(time), confidenceToY(confidences.get(label) ?? 0));
    context.stroke();
  }
}

onModelChange(() => (samples = []));
onResult((result) => {
  $("explanation").hidden = $("modes").querySelector(":checked").value !== "explain" || !model.objects.length;
  if (!result) samples = [];
  if (!$("explanation").hidden) showHypotheses(result?.why?.hypotheses ?? []);
});
