// Drag-and-drop of files and directories.

import { $ } from "./dom.js";
import { showNotification } from "./messages.js";

/** Yields the files at or below a FileSystemEntry, each with its `relativePath`. */
async function* readEntry(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    yield Object.assign(file, { relativePath: entry.fullPath.slice(1) });
    return;
  }
  const reader = entry.createReader();
  // Each call returns only one batch of the entries.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) if (!child.name.startsWith(".")) yield* readEntry(child);
  }
}

async function readFiles({ items }) {
  // The items are invalid after the event handler returns. A file that is not on disk has no entry.
  const sources = [...items].filter(({ kind }) => kind === "file").map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
  const files = await Promise.all(sources.map((source) => (source instanceof File ? source : Array.fromAsync(readEntry(source)))));
  if (!files.flat().length) throw new Error("There are no files in that directory.");
  return files.flat();
}

/** `handlers` maps each drop zone's id to a function that receives the dropped files. */
export function registerDropHandlers(handlers) {
  const hasFiles = ({ dataTransfer }) => dataTransfer.types.includes("Files");

  addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    $("drop").hidden = false;
    for (const zone of $("drop").children) zone.classList.toggle("drag-over", zone === event.target);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || ($("drop").hidden = true));
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    $("drop").hidden = true;
    const handler = handlers[event.target.id];
    if (handler) readFiles(event.dataTransfer).then(handler).catch(showNotification);
  });
}
