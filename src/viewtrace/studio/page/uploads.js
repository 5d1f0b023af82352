// Training from files and directories.

import * as api from "./api.js";
import { promptForChoice, promptForText } from "./dialogs.js";
import { validateLabel } from "./labels.js";
import { model } from "./model.js";
import { selectedBox } from "./selection.js";
import * as source from "./source.js";
import { getEnteredLabel, trainClips } from "./training.js";

export async function trainFromFiles(files) {
  if (!model.can_teach) throw new Error(model.revision ? `A ${model.method} cannot learn more.` : "The model could not be loaded.");
  const paths = files.map((file) => (file.relativePath ??= file.webkitRelativePath || file.name));
  const { groups, skipped } = await api.groupFiles(paths);
  if (!groups.length) throw new Error("There are no images or videos to learn from.");
  const clips = groups.map(({ label, name, indices }) => ({ label, name, files: indices.map((index) => files[index]) }));
  const labelledClips = await assignLabels(clips, paths.some((path) => path.includes("/")));
  if (labelledClips) await trainClips(labelledClips.flatMap(applySelection), skipped);
}

/** The entered label overrides those from names. Resolves to null if the user cancels. */
async function assignLabels(clips, hasDirectories) {
  const enteredLabel = getEnteredLabel();
  const labelCount = new Set(clips.map(({ label }) => label)).size;
  let usesEnteredLabel = Boolean(enteredLabel);
  if (enteredLabel && hasDirectories && labelCount > 1) {
    const choices = [[false, `${labelCount} objects, named after the directories`], [true, `One object, “${enteredLabel}”`]];
    usesEnteredLabel = await promptForChoice("What do these directories show?", choices);
    if (usesEnteredLabel === null) return null;
  }
  if (usesEnteredLabel) return clips.map((clip) => ({ ...clip, label: enteredLabel }));
  const files = clips.filter(({ label }) => label === null).flatMap(({ files }) => files);
  if (!files.length) return clips;
  const label = await promptForText("What is this object called?", files.length > 1 ? "" : files[0].name.replace(/\.[^.]+$/, ""), validateLabel);
  return label === null ? null : clips.map((clip) => ({ ...clip, label: clip.label ?? label }));
}

/** The displayed file becomes a clip of its own, because its box is not valid for other images. */
function applySelection(clip) {
  const file = selectedBox && clip.files.find(({ name, size }) => name === source.openedFile?.name && size === source.openedFile.size);
  if (!file) return [clip];
  const selection = { box: selectedBox, frame_width: source.getFrameSize()[0], box_time: source.isVideoFile() ? source.video.currentTime : 0 };
  const otherFiles = clip.files.filter((each) => each !== file);
  return [{ ...clip, name: file.name, files: [file], selection }, ...(otherFiles.length ? [{ ...clip, files: otherFiles }] : [])];
}
