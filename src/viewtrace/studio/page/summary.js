// The result as text: the label or the count of each object, and the frame rate.

import { $, formatCount, formatPercent, isolateText, setText } from "./dom.js";
import { onResult } from "./inference.js";
import { isStill } from "./source.js";

let timings = [];

function summarizeResult({ recognized, mode }) {
  if (!recognized.length) return [mode === "locate" ? "nothing known" : "unknown", ""];
  if (mode !== "locate") return [String(recognized[0].label), formatPercent(recognized[0].confidence)];
  const groups = [...Map.groupBy(recognized, ({ label }) => String(label))].sort(([first], [second]) => first.localeCompare(second));
  return [formatCount(recognized.length, "object"), groups.map(([label, { length }]) => `${length} × ${isolateText(label)}`).join(", ")];
}

function showSpeed(start) {
  const end = performance.now();
  if (isStill()) return setText($("speed"), `${Math.round(end - start)} ms`);
  timings.push({ start, end });
  if (end - timings[0].start < 1000) return;
  const frameRate = (1000 * timings.length) / (end - timings[0].start);
  const meanLatency = timings.reduce((sum, timing) => sum + timing.end - timing.start, 0) / timings.length;
  setText($("speed"), `${Math.round(frameRate)} frames/s · ${Math.round(meanLatency)} ms`);
  timings = [];
}

onResult((result) => {
  const [label, detail] = result ? summarizeResult(result) : ["", ""];
  $("result").hidden = !result;
  setText($("result-label"), label);
  setText($("result-detail"), detail);
  if (result) return showSpeed(result.start);
  timings = [];
  setText($("speed"), "");
});
