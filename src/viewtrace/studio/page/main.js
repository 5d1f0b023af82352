// The page's entry point.

import * as api from "./api.js";
import { openCamera } from "./camera.js";
import "./corrections.js";
import { promptForFiles } from "./dialogs.js";
import { discoverInFiles, isDiscoveryOpen } from "./discovery.js";
import { $ } from "./dom.js";
import { registerDropHandlers } from "./drop.js";
import "./explanation.js";
import { runInferenceLoop } from "./inference.js";
import { showNotification } from "./messages.js";
import { editModel } from "./model.js";
import "./objects.js";
import "./overlay.js";
import { openFile } from "./playback.js";
import "./recording.js";
import { createFrameFile, isReady } from "./source.js";
import "./summary.js";
import { trainFromFiles } from "./uploads.js";

const openFirstFile = (files) => openFile(files.find(({ type }) => /^(image|video)\//.test(type)) ?? files[0]);
const train = (files) => trainFromFiles(files).catch(showNotification);

registerDropHandlers({ "drop-recognize": openFirstFile, "drop-train": (files) => (isDiscoveryOpen() ? discoverInFiles : train)(files) });
$("open-file").onclick = () => promptForFiles({}, openFirstFile);
$("train-from-files").onclick = () => promptForFiles({ multiple: true }, train);
$("train-from-directory").onclick = () => promptForFiles({ webkitdirectory: true }, train);
$("background").onclick = () => {
  if (!isReady()) return showNotification(new Error("There is no picture. Use the camera, or try a file."));
  editModel(() => api.learnBackground([createFrameFile()]), "Learned the empty scene. If an object was in it, undo.");
};

openCamera();
runInferenceLoop();
