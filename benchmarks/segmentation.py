"""Segmentation accuracy and speed on training clips: the tables of docs/benchmarks.md.

    python benchmarks/segmentation.py DATA [--objects 16]

DATA holds eth80-cropped256/, coil-100/, shop/, handheld/ and backgrounds/.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from viewtrace.media.images import Box
from viewtrace.segmentation.masks import find_bounds
from viewtrace.segmentation.pipeline import FrameInput, SegmentedFrame, segment_clip

View = tuple[np.ndarray, np.ndarray]  # an image and its true mask
SKIN_COLOURS = [(224, 172, 140), (198, 134, 96), (120, 78, 56), (236, 190, 172)]


@dataclass(frozen=True)
class Scenario:
    """The parameters of a synthetic clip of a rotating object."""

    scene: str = "photograph"  # or "plain", or "table"
    travel: float = 0.02  # amplitude of the object's motion, in frame sizes
    shake: float = 0.0  # likewise the camera; its exposure then drifts too
    orbits: bool = False
    held: bool = False
    size: tuple[int, int] = (480, 360)
    extent: float = 0.52  # the object's greatest length, in short sides of the frame


SCENARIOS = {
    "Plain backdrop, gradient and shadow": Scenario("plain", shake=0.01),
    "Plain backdrop, in a hand": Scenario("plain", shake=0.01, held=True),
    "Still scene, carried about": Scenario(travel=0.22),
    "Still scene, turning on the spot, shaky camera": Scenario(travel=0, shake=0.01),
    "Still scene, in a hand, shaky camera, portrait": Scenario(
        travel=0.1, shake=0.01, held=True, size=(360, 640)
    ),
    "Camera circles, wooden table": Scenario("table", shake=0.01, orbits=True, size=(360, 640)),
    "Camera circles, clutter": Scenario(shake=0.01, orbits=True),
}


def render_clip(
    views: Sequence[View], photograph: np.ndarray, scenario: Scenario, seed: int, count: int = 48
) -> Iterator[View]:
    """Compose a clip in which an object goes through its views."""
    rng = np.random.default_rng(seed)
    size, short = np.array(scenario.size), min(scenario.size)
    scene = _render_background(photograph, scenario, rng)
    phases, arm_angle = rng.uniform(0, 6.28, 6), rng.uniform(-0.3, 3.4)
    extent = (
        short
        * scenario.extent
        * rng.uniform(0.86, 1.15)
        / max(np.ptp(np.nonzero(mask), axis=1).max() for _, mask in views)
    )
    noise = rng.normal(0, 3, (size[1] + count, size[0], 3)).astype(np.float32)
    for i in range(count):
        t = i / count
        shake = scenario.shake * short * np.sin(phases[:2] + t * np.array([17, 23]))
        frame = _render_camera_view(scene, scenario, t, shake)
        centre = size * (0.5 + scenario.travel * np.sin(phases[2:4] + t * np.array([6, 4]))) + shake
        image, mask = views[int(t * len(views))]
        scale = extent * (1 + scenario.travel * np.sin(phases[4] + 5 * t))
        transform = np.column_stack([np.eye(2) * scale, centre - scale * np.array(mask.shape[::-1]) / 2])
        alpha = cv2.warpAffine(mask.astype(np.float32), transform, scenario.size)
        if scenario.scene != "photograph":
            shadow = np.roll(cv2.blur(alpha, (short // 10,) * 2), (short // 25, short // 20), (0, 1))
            frame *= 1 - 0.35 * shadow[..., None]
        hand = _render_hand(alpha > 0.5, arm_angle + 0.2 * np.sin(7 * t), seed) if scenario.held else None
        if hand:
            frame += hand[1][..., None] * (hand[0] - frame)
        frame += alpha[..., None] * (cv2.warpAffine(image, transform, scenario.size) - frame)
        if hand:
            frame += hand[2][..., None] * (hand[0] - frame)
            alpha *= 1 - hand[2]
        exposure = np.float32(1 + 12 * scenario.shake * np.sin(phases[5] + 6 * t))
        yield (frame * exposure + noise[i : i + size[1]]).clip(0, 255).astype(np.uint8), alpha > 0.5


def _render_background(photograph: np.ndarray, scenario: Scenario, rng: np.random.Generator) -> np.ndarray:
    side = round(1.1 * max(scenario.size))
    if scenario.scene == "photograph":
        return cv2.resize(photograph, (side, side))
    if scenario.scene == "plain":
        colour = rng.uniform(90, 210) + rng.uniform(-35, 35, 3)
        light = np.linspace(0.8, 1.1, side)[:, None] * np.linspace(1.05, 0.9, side)
    else:
        colour = np.array([170, 125, 85]) * rng.uniform(0.6, 1.2)
        light = 1 + sum(
            cv2.resize(rng.normal(0, 0.07, grain), (side, side), interpolation=cv2.INTER_CUBIC)
            for grain in ((12, 3), (90, 6), (240, 30))
        )
    return (light[..., None] * colour).clip(0, 255).astype(np.uint8)


def _render_camera_view(scene: np.ndarray, scenario: Scenario, t: float, shake: np.ndarray) -> np.ndarray:
    """The scene from the camera. When that circles, a table turns and a room slides past."""
    turn = 180 * t if scenario.orbits and scenario.scene == "table" else 0.15 * shake[0]
    view = cv2.getRotationMatrix2D((len(scene) / 2,) * 2, turn, 1)
    view[:, 2] += (np.array(scenario.size) - len(scene)) / 2 + shake
    if scenario.orbits and scenario.scene != "table":
        view[0, 2] += 1.5 * t * len(scene)
    return cv2.warpAffine(scene, view, scenario.size, borderMode=cv2.BORDER_REFLECT).astype(np.float32)


def _render_hand(mask: np.ndarray, angle: float, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A drawn arm: its colours, what lies behind the object, and the fingers in front."""
    unit = min(mask.shape) / 100
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    points = np.argwhere(mask[::4, ::4])[:, ::-1] * 4
    grip = points[(points @ along - np.abs((points - points.mean(axis=0)) @ across)).argmax()]
    behind, fingers, sleeve = np.zeros((3, *mask.shape), np.uint8)

    def draw_limb(layer: np.ndarray, start: tuple[int, int], end: tuple[int, int], width: float) -> None:
        ends = [(grip + unit * (a * along + b * across)).astype(int).tolist() for a, b in (start, end)]
        cv2.line(layer, *ends, 1, round(width * unit))

    draw_limb(behind, (10, 0), (200, 0), 15)
    draw_limb(behind, (7, 0), (14, 0), 22)
    for side in (-7, 0, 7):
        draw_limb(fingers, (8, side), (-4, side), 4.5)
    if seed % 2:
        draw_limb(sleeve, (42, 0), (200, 0), 19)
    arm = behind | fingers | sleeve
    roundness = 0.62 + 0.38 * np.tanh(cv2.distanceTransform(arm, cv2.DIST_L2, 3) / (4 * unit))
    # Skin is redder in its shadows.
    colours = np.float32(SKIN_COLOURS[seed // 2 % 4]) * roundness[..., None] ** np.float32([0.85, 1, 1.05])
    colours[sleeve > 0] = (50, 60, 90)
    return colours, arm.astype(np.float32), fingers.astype(np.float32)


def read_image(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("RGB"))


def load_eth80_views(directory: Path, pattern: str = "*-090-*") -> list[View]:
    """An object's images with their masks; by default the 16 around its equator."""
    paths = sorted(path for path in directory.glob(pattern) if path.is_file())
    return [
        (read_image(path), read_image(next(directory.glob(f"maps/{path.stem}-map.*")))[..., 0] > 127)
        for path in paths
    ]


def crop_on_black(view: View) -> View:
    """Cut out, and cropped to the square around the mask."""
    left, top, right, bottom = find_bounds(view[1])
    side = max(right - left, bottom - top)
    x, y = (left + right - side) // 2, (top + bottom - side) // 2
    image, mask = (
        np.array(Image.fromarray(part).crop((x, y, x + side, y + side)).resize((128, 128), Image.BILINEAR))
        for part in (view[0] * view[1][..., None], view[1] * np.uint8(255))
    )
    return image, mask > 127


def load_handheld(boxes_file: Path) -> tuple[list[np.ndarray], list[Box]]:
    """The first 30% of a video, and its boxes."""
    rows = np.loadtxt(boxes_file, delimiter=",", dtype=int)
    boxes = [(x, y, x + w, y + h) for x, y, w, h in rows[: int(0.3 * len(rows))].tolist()]
    with av.open(str(boxes_file).replace(".boxes.txt", ".mp4")) as video:
        return [
            frame.to_ndarray(format="rgb24") for frame in islice(video.decode(video=0), len(boxes))
        ], boxes


def segment_timed(
    frames: Sequence[np.ndarray], boxes: Sequence[Box] = ()
) -> tuple[dict[int, SegmentedFrame], float]:
    """Return the segmented frames by index, and CPU ms per frame. `boxes` annotate the first frames."""
    inputs: list[FrameInput] = [
        (frame, None, boxes[i] if i < len(boxes) else None) for i, frame in enumerate(frames)
    ]
    indices = {id(frame): i for i, frame in enumerate(frames)}
    start = time.process_time()
    results = {indices[id(segmented.frame)]: segmented for segmented in segment_clip(inputs)}
    return results, 1000 * (time.process_time() - start) / len(frames)


def compute_box_iou(one: Box, other: Box) -> float:
    intersection = (np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])).clip(0).prod()
    return intersection / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - intersection)


def score_clip(clip: Sequence[View], box_count: int = 0) -> np.ndarray:
    """Share of frames found; in those: mask IoU, share of the object kept, box IoU; milliseconds a frame."""
    results, milliseconds = segment_timed(
        [frame for frame, _ in clip], [find_bounds(mask) for _, mask in clip[:box_count]]
    )
    rows = []
    for i, (_, mask, box, _) in results.items():
        truth = clip[i][1]
        intersection = np.count_nonzero(mask & truth)
        rows.append(
            (
                intersection / np.count_nonzero(mask | truth),
                intersection / truth.sum(),
                compute_box_iou(box, find_bounds(truth)),
            )
        )
    return np.array([len(results) / len(clip), *np.mean(rows or [(0, 0, 0)], axis=0), milliseconds])


def _print_row(name: str, scores: list[np.ndarray]) -> None:
    results, mask_iou, recall, box, _ = np.mean(scores, axis=0)
    failed, milliseconds = sum(row[1] < 0.5 for row in scores), np.median([row[4] for row in scores])
    figures = f"{results:.0%} | {mask_iou:.2f} | {recall:.0%} | {box:.2f} | {failed} of {len(scores)}"
    print(f"| {name} | {figures} | {milliseconds:.1f} |", flush=True)


def report_masks(data: Path, objects: int) -> None:
    directories = sorted(path for path in (data / "eth80-cropped256").iterdir() if path.is_dir())
    directories = directories[2 :: len(directories) // objects][:objects]
    photographs = sorted((data / "backgrounds").glob("*.jpg"))[1::5]
    print("| Clip | Frames used | Mask IoU | Object kept | Box IoU | Failed clips | ms a frame |")
    print("| --- " * 7 + "|")
    all_views = [load_eth80_views(directory, "*") for directory in directories]
    _print_row("ETH-80, whole frames on blue cloth", [score_clip(views) for views in all_views])
    _print_row(
        "ETH-80, tight crops on black",
        [score_clip([crop_on_black(view) for view in views]) for views in all_views],
    )
    equator_views = [load_eth80_views(directory) for directory in directories]
    rows = [(name, scenario, 0) for name, scenario in SCENARIOS.items()]
    in_hand = Scenario(travel=0.2, shake=0.01, held=True)
    rows += [
        ("Box for every frame, in a hand", in_hand, 48),
        ("Box for the first frame, in a hand", in_hand, 1),
    ]
    for name, scenario, box_count in rows:
        clips = (
            render_clip(views, read_image(photographs[i % 20]), scenario, i)
            for i, views in enumerate(equator_views)
        )
        _print_row(name, [score_clip(list(clip), box_count) for clip in clips])


def report_videos(data: Path) -> None:
    print("\n| Video | Given | Frames used | Box IoU | IoU ≥ 0.5 | ms a frame |\n" + "| --- " * 6 + "|")
    for boxes_file in sorted((data / "handheld").glob("*.boxes.txt")):
        frames, boxes = load_handheld(boxes_file)
        for box_count, count in (("first box", 1), ("nothing", 0)):
            results, milliseconds = segment_timed(frames, boxes[:count])
            ious = np.array([compute_box_iou(segmented.box, boxes[i]) for i, segmented in results.items()])
            figures = f"{len(results) / len(frames):.0%} | {ious.mean():.2f} | {np.mean(ious >= 0.5):.0%}"
            print(
                f"| {boxes_file.name.split('.')[0]} | {box_count} | {figures} | {milliseconds:.1f} |",
                flush=True,
            )


def report_crops(data: Path) -> None:
    shop = [
        [read_image(path) for path in sorted(directory.iterdir())]
        for directory in (data / "shop/teach").iterdir()
    ]
    coil = [
        [read_image(path) for path in sorted(data.glob(f"coil-100/obj{n}__*"))[::9]] for n in range(1, 101)
    ]
    print()
    for name, clips in (("Shop crops", shop), ("COIL-100", coil)):
        results = [segment_timed(clip) for clip in clips]
        whole = sum(segmented.mask.all() for results, _ in results for segmented in results.values())
        milliseconds = np.median([milliseconds for _, milliseconds in results])
        print(f"{name}: {whole} of {sum(map(len, clips))} frames kept whole, {milliseconds:.2f} ms a frame")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--objects", type=int, default=16, help="ETH-80 objects, one clip each")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    report_masks(arguments.data, arguments.objects)
    report_videos(arguments.data)
    report_crops(arguments.data)
