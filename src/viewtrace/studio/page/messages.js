// Notifications, which expire, and the banner for an error that persists.

import { $, createImage, setText } from "./dom.js";

const notification = $("notification");
let hideTimer;

/** Show a string or an Error until a timeout. */
export function showNotification(message, imageUrl) {
  const isError = message instanceof Error;
  notification.className = isError ? "error" : "";
  notification.replaceChildren(...(imageUrl ? [createImage(imageUrl)] : []), message.message ?? message);
  clearTimeout(hideTimer);
  hideTimer = setTimeout(hideNotification, isError ? 10_000 : 6000);
}

export const hideNotification = () => notification.replaceChildren();

/** Show `error` until the next call. Null hides the banner. */
export const showBanner = (error) => setText($("banner"), error?.message ?? "");
