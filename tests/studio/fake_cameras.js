// Replaces `mediaDevices` with cameras that show a looping sequence of images, and can be unplugged.

const cameras = new Map();

window.connectCamera = async (deviceId, imageUrls) => {
  const images = imageUrls.map((src) => Object.assign(new Image(), { src }));
  await Promise.all(images.map((image) => image.decode()));
  if (!cameras.has(deviceId)) cameras.set(deviceId, {});
  cameras.get(deviceId).images = images;
  navigator.mediaDevices.dispatchEvent(new Event("devicechange"));
};

window.unplugCamera = (deviceId) => {
  cameras.get(deviceId).track.dispatchEvent(new Event("ended"));
  cameras.delete(deviceId);
  navigator.mediaDevices.dispatchEvent(new Event("devicechange"));
};

window.getTrackState = (deviceId) => cameras.get(deviceId).track.readyState;

if (navigator.mediaDevices) {
  navigator.mediaDevices.enumerateDevices = async () => [...cameras.keys()].map((deviceId) => ({ kind: "videoinput", deviceId, label: deviceId }));
  navigator.mediaDevices.getUserMedia = async ({ video }) => {
    const deviceId = video.deviceId?.exact ?? cameras.keys().next().value;
    const camera = cameras.get(deviceId);
    if (!camera) throw new DOMException("", "NotFoundError");
    const { width, height } = camera.images[0];
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    const stream = canvas.captureStream();
    camera.track = Object.assign(stream.getVideoTracks()[0], { getSettings: () => ({ deviceId }) });
    let frameIndex = 0;
    setInterval(() => canvas.getContext("2d").drawImage(camera.images[frameIndex++ % camera.images.length], 0, 0), 150);
    return stream;
  };
}
