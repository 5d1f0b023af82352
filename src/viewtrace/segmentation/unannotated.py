"""Segmentation of frames without a mask or box. The method is chosen for each window of frames."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
lazy import cv2

from viewtrace.segmentation.masks import downscale_frame, find_bounds, upscale_mask
lazy from viewtrace.segmentation.backdrop import separate_backdrop
lazy from viewtrace.segmentation.cluttered import segment_central_object, segment_moving_object
lazy from viewtrace.segmentation.hands import remove_arms

_WINDOW_FRAMES, _WINDOW_BYTES = 64, 200_000_000
_SIDE = 192  # the longest side of the images that masks are found on
_CONTEXT_FRAMES = 12  # images from earlier windows that help with this one
_MIN_CORRELATION = 0.45  # between successive frames of a video
_MIN_AREA_SHARE = 0.002  # a smaller mask in a cluttered image is noise


def segment_frames(
    frames: Iterable[np.ndarray], segments_photographs: bool
) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each frame (H, W, 3) that shows the object, with its mask (H, W); None for a separate photo.

    With `segments_photographs`, photos on a plain backdrop get a mask too, as video frames always do.
    """
    context: list[np.ndarray] = []
    fallback_frame, has_yielded = None, False
    for window in _split_windows(frames):
        images = [downscale_frame(frame, _SIDE) for frame in window]
        context = [image for image in context if image.shape == images[0].shape]
        masks = _segment_window(window, images, context, segments_photographs)
        for frame, mask in zip(window, masks, strict=True):
            if mask is None or mask.any():
                has_yielded = True
                yield frame, None if mask is None else upscale_mask(mask, frame.shape, _SIDE)
        context = context[1::2] + images[:: -(-2 * len(images) // _CONTEXT_FRAMES)]
        if not has_yielded and not _is_blank(images[len(window) // 2]):
            fallback_frame = window[len(window) // 2]
    # Nothing ever moved: the clip is one photograph.
    if not has_yielded and fallback_frame is not None:
        yield fallback_frame, None


def _segment_window(
    window: list[np.ndarray], images: list[np.ndarray], context: list[np.ndarray], segments_photographs: bool
) -> Sequence[np.ndarray | None]:
    is_video = len({frame.shape for frame in window}) == 1 and _is_continuous(context + images)
    if (is_video or segments_photographs) and (masks := _segment_on_backdrop(images)):
        return masks
    if is_video and (masks := _segment_video(window, images, context)):
        return masks
    return [np.zeros(0, bool) if _is_blank(image) else None for image in images]


def _split_windows(frames: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    window: list[np.ndarray] = []
    size = 0
    for frame in frames:
        window.append(frame)
        size += frame.nbytes
        if len(window) == _WINDOW_FRAMES or size > _WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window


def _segment_on_backdrop(images: list[np.ndarray]) -> list[np.ndarray] | None:
    """Return masks if at least 60% of `images` have a plain backdrop; one may be a false positive."""
    masks, non_plain_count = [], 0
    for image in images:
        mask, is_plain = separate_backdrop(image)
        masks.append(mask)
        non_plain_count += not is_plain
        if non_plain_count > 0.4 * len(images):
            return None
    return remove_arms(images, masks)


def _segment_video(
    window: list[np.ndarray], images: list[np.ndarray], context: list[np.ndarray]
) -> list[np.ndarray] | None:
    """Masks of what moves or, if the scene moves, of what stays in the middle. None for stills and crops."""
    clip = context + images
    if min(images[0].shape[:2]) < 64:
        return None
    moving = segment_moving_object(np.array(clip))
    # Small frames of an odd shape may be crops, unless something crosses them.
    is_uncropped = min(window[0].shape[:2]) >= 360 or _has_camera_aspect_ratio(window[0])
    if not is_uncropped and not (moving and _crosses_frame(moving)):
        return None
    masks = remove_arms(
        clip,
        moving or segment_central_object(np.array(clip), camera_moves=True),
        allows_gap=moving is not None,
    )
    # A mask far from the usual size has caught something else, or lost most of the object.
    areas = np.array([mask.mean() for mask in masks])
    median_area = np.median(areas[areas > _MIN_AREA_SHARE]) if areas.max() > _MIN_AREA_SHARE else np.inf
    inliers = (areas > max(_MIN_AREA_SHARE, median_area / 4)) & (areas < 4 * median_area)
    return [mask & is_inlier for mask, is_inlier in zip(masks, inliers, strict=True)][len(context) :]


def segment_photo(frame: np.ndarray) -> np.ndarray:
    """The mask of what stands in the middle of a photograph. All of a crop is the object."""
    if min(frame.shape[:2]) >= 240 and _has_camera_aspect_ratio(frame):
        image = downscale_frame(frame, _SIDE)
        mask = remove_arms([image], segment_central_object(image[None], camera_moves=False))[0]
        if _is_isolated(mask):
            return upscale_mask(mask, frame.shape, _SIDE)
    return np.ones(frame.shape[:2], bool)


def _is_blank(image: np.ndarray) -> bool:
    """Whether an image has one colour, and is large enough for that to tell."""
    return min(image.shape[:2]) >= 16 and bool(np.ptp(image, axis=(0, 1)).max() <= 3)


def _is_continuous(images: list[np.ndarray]) -> bool:
    """Whether most images resemble the one before, as a video's frames do and separate photographs do not."""
    if len(images) < 5:
        return False
    thumbnails = np.array([downscale_frame(image, 48) for image in images], np.float32).mean(axis=3)
    # High-pass filter: separate photos of one scene share their low frequencies too.
    details = np.array(
        [(each - cv2.blur(each, (9, 9), borderType=cv2.BORDER_REFLECT)).ravel() for each in thumbnails]
    )
    details /= np.linalg.norm(details, axis=1, keepdims=True) + 1e-6
    return bool(np.median(np.einsum("nk,nk->n", details[1:], details[:-1])) > _MIN_CORRELATION)


def _has_camera_aspect_ratio(frame: np.ndarray) -> bool:
    """Whether a frame has the proportions of a camera's, so that it holds more than the object."""
    short, long = sorted(frame.shape[:2])
    return any(abs(long / short - ratio) < 0.004 for ratio in (4 / 3, 3 / 2, 16 / 9))


def _crosses_frame(masks: list[np.ndarray]) -> bool:
    """Whether `masks` show one object that moves smoothly across the frame."""
    boxes = np.array([find_bounds(mask) for mask in masks if _is_isolated(mask)])
    if len(boxes) < max(8, 0.8 * len(masks)):
        return False
    boxes = boxes / np.tile(masks[0].shape[::-1], 2)
    spans = np.ptp(boxes, axis=0)
    return bool(
        np.minimum(spans[:2], spans[2:]).max() > 0.15
        and np.quantile(np.abs(np.diff(boxes, axis=0)).max(axis=1), 0.8) < 0.1
    )


def _is_isolated(mask: np.ndarray) -> bool:
    """Whether `mask` has a plausible area and a margin around it."""
    if not 0.015 < mask.mean() < 0.45:
        return False
    left, top, right, bottom = find_bounds(mask)
    return max((bottom - top) / mask.shape[0], (right - left) / mask.shape[1]) < 0.85
