// The searchable object list.

import { $, createButton, createElement, createImage, createName, renderChildren, setText, trackInteraction } from "./dom.js";
import { latestResult, onResult } from "./inference.js";
import { searchObjects } from "./labels.js";
import { model, onModelChange } from "./model.js";
import { openObjectPage } from "./object-page.js";

const list = $("object-list");
const isInUse = trackInteraction(list);
let rows = new Map();
let revealedLabel;

function createRow({ label, thumbnail }) {
  return createElement("li", {}, createButton({ className: "object", value: label }, () => openObjectPage(label), createImage(thumbnail), createName(label)));
}

function renderList() {
  const [matches, total] = [searchObjects(model.objects, $("object-search").value), model.objects.length];
  rows = new Map(matches.map((object) => [object.label, createRow(object)]));
  renderChildren(list, rows.values());
  setText($("count"), matches.length < total ? `${matches.length} of ${total}` : `${total || ""}`);
  setText($("no-objects"), total ? "No object has that name." : "None yet. What you teach appears here, and is saved at once.");
  $("no-objects").hidden = matches.length > 0;
  $("object-search").hidden = !total;
  revealedLabel = undefined;
  highlightRows(latestResult);
}

function highlightRows(result) {
  const labels = result?.recognized.map(({ label }) => label) ?? [];
  for (const [label, row] of rows) row.classList.toggle("detected", labels.includes(label));
  if (labels.includes(revealedLabel) || !rows.has(labels[0]) || !list.clientHeight || isInUse()) return;
  revealedLabel = labels[0];
  // `scrollIntoView` would scroll the page too.
  const { offsetTop, offsetHeight } = rows.get(revealedLabel);
  const isVisible = offsetTop >= list.scrollTop && offsetTop + offsetHeight <= list.scrollTop + list.clientHeight;
  if (!isVisible) list.scrollTop = offsetTop - (list.clientHeight - offsetHeight) / 2;
}

$("object-search").oninput = renderList;
onResult(highlightRows);
onModelChange(() => {
  $("labels").replaceChildren(...model.objects.map(({ label }) => new Option(label)));
  renderList();
});
