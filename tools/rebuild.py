"""Rebuild the shipped projections and calibrations, from rendered images alone. Needs the `tools` extra.

python tools/rebuild.py [--backbone mobilenetv3|dinov2|learned ...] [--calibration-only]

No file in the package changes until everything has been computed.
"""

import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.numpy
import typer
from calibration import fit_calibration
from calibration_sets import list_calibration_sets
from trials import Trial, run_trials
lazy import torch
lazy from head import train_head
lazy from level0_training import train_filters
lazy from training_set import render_training_set

import viewtrace
from viewtrace.backbones.base import Backbone
from viewtrace.backbones.external import ExternalFeatures
from viewtrace.backbones.function import DinoV2Backbone, FunctionBackbone
from viewtrace.backbones.learned import LearnedBackbone
from viewtrace.backbones.mobilenet import MobileNetBackbone
from viewtrace.backbones.registry import load_shipped_arrays
from viewtrace.media.atomic_write import replace_atomically
from viewtrace.runtime.library_threads import limit_blas_threads, limit_opencv_threads
from viewtrace.runtime.parallel import limit_threads

PACKAGE = Path(viewtrace.__file__).parent
BACKBONES = ["mobilenetv3", "dinov2", "learned"]
_HEAD_FAMILY_COUNT, _HEAD_STEP_COUNT = 4000, 4000
_FILTER_FAMILY_COUNT, _FILTER_STEP_COUNT = 2000, 12000
_DINOV2_SCENE_COUNT = 120
_QUERY_COUNT = 400  # in each calibration set
# Real twins are closer than rendered ones. The first was chosen on real photos, to refuse 85% of the
# unknown, and the second on real scenes.
_MOBILENET_OFFSETS = {"offset": -0.75, "scene offset": 2.0}
# DINOv2 is slow, so it gets fewer sets, objects and queries.
_SLOW_SETS, _SLOW_SCALE = ("near twins", "other sides", "turntable"), 0.2


def train_arrays(kind: str) -> dict[str, np.ndarray]:
    torch.set_num_threads(1)  # Sums in another order would give other weights.
    torch.set_flush_denormal(True)
    if kind == "dinov2":
        return DinoV2Backbone.fit_projection(ExternalFeatures.of(kind, ()), _DINOV2_SCENE_COUNT).arrays
    if kind == "learned":
        return train_filters(_FILTER_FAMILY_COUNT, _FILTER_STEP_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        return train_head(
            render_training_set(Path(directory), _HEAD_FAMILY_COUNT), _HEAD_STEP_COUNT
        ).export_arrays()


def describe_tiles(view: np.ndarray) -> np.ndarray:
    """A crude function, as the other extreme from DINOv2 of what users may pass as `features`."""
    return view[1::2, 1::2, :3].reshape(16, 4, 16, 4, 3).swapaxes(1, 2).reshape(16, 16, -1) / 255


def calibrate(kind: str, arrays: dict[str, np.ndarray]) -> dict[str, dict]:
    """Calibrations by name. That for a user's function is fitted to DINOv2 and a crude one together."""
    if kind == "learned":
        return {kind: fit_calibration(collect_trials(LearnedBackbone(arrays), 1))}
    if kind == "mobilenetv3":
        calibration = fit_calibration(collect_trials(MobileNetBackbone(arrays), 1))
        return {kind: {name: models | _MOBILENET_OFFSETS for name, models in calibration.items()}}
    trials = collect_trials(DinoV2Backbone(arrays, ExternalFeatures.of(kind, ())), _SLOW_SCALE)
    tile_trials = collect_trials(
        FunctionBackbone.fit_projection(ExternalFeatures.of(describe_tiles, ())), _SLOW_SCALE
    )
    return {kind: fit_calibration(trials), "function": fit_calibration(trials + tile_trials)}


def collect_trials(backbone: Backbone, scale: float) -> list[list[Trial]]:
    names = list_calibration_sets(scale) if scale == 1 else _SLOW_SETS
    with ProcessPoolExecutor() as pool:
        return list(pool.map(partial(run_calibration_set, backbone, scale), names))


def run_calibration_set(backbone: Backbone, scale: float, name: str) -> list[Trial]:
    with limit_threads(1), limit_blas_threads(), limit_opencv_threads():
        trials = run_trials(backbone, list_calibration_sets(scale)[name](), round(scale * _QUERY_COUNT))
    print(f"{backbone.kind}, {name}: {len(trials)} trials", flush=True)
    return trials


def main(backbone: list[str] = BACKBONES, calibration_only: bool = False) -> None:
    if unknown := set(backbone) - set(BACKBONES):
        raise typer.BadParameter(
            f"expected some of {BACKBONES}, not {sorted(unknown)}.", param_hint="--backbone"
        )
    contents = {}
    for kind in backbone:
        arrays = load_shipped_arrays(kind) if calibration_only else train_arrays(kind)
        contents[PACKAGE / f"backbones/weights/{kind}.safetensors"] = safetensors.numpy.save(arrays)
        for name, calibration in calibrate(kind, arrays).items():
            text = json.dumps(calibration, indent=2) + "\n"
            contents[PACKAGE / f"recognition/calibrations/{name}.json"] = text.encode()
    for path, content in contents.items():
        with replace_atomically(path) as temporary:
            Path(temporary).write_bytes(content)
        print(f"Wrote {path}")


if __name__ == "__main__":
    typer.run(main)
