// Modal dialogs. Each prompt resolves to null if the user cancels.

import { $, createButton, createElement } from "./dom.js";

/** Resolves to the `value` of the submit button, which is empty after cancelling. */
function showDialog(title, content, submitButtons = []) {
  const cancelButton = createButton({}, () => dialog.close(""), "Cancel");
  const footer = createElement("footer", {}, cancelButton, ...submitButtons);
  const form = createElement("form", { method: "dialog" }, createElement("h2", {}, title), content, footer);
  const dialog = createElement("dialog", { ariaLabel: title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/** Each choice is [value, ...the button's content]. Resolves to the chosen value. */
export async function promptForChoice(title, choices) {
  const buttons = choices.map(([, ...content], index) => createElement("button", { value: index }, ...content));
  const index = await showDialog(title, createElement("div", { className: "choices" }, ...buttons));
  return index ? choices[index][0] : null;
}

/** `validate` returns an error message for the trimmed text, or an empty string. */
export async function promptForText(title, defaultValue, validate) {
  const input = createElement("input", { ariaLabel: title, value: defaultValue, autocomplete: "off", dir: "auto" });
  input.setAttribute("list", "labels");
  input.oninput = () => input.setCustomValidity(validate(input.value.trim()));
  input.oninput();
  const result = showDialog(title, input, [createElement("button", { className: "primary", value: "ok" }, "OK")]);
  input.select();
  return (await result) ? input.value.trim() : null;
}

/** `properties` are those of the file input. `onSelect` is not called if the user cancels. */
export function promptForFiles(properties, onSelect) {
  const input = Object.assign($("file-input"), { multiple: false, webkitdirectory: false, value: "" }, properties);
  input.onchange = () => input.files.length && onSelect([...input.files]);
  input.click();
}
