"""What each of the papers' principles adds on real photos: per cent right, with one part removed at a time.

python benchmarks/ablation.py DATA [--only NAME ...] [--every 3]

The calibration is not refitted, which overstates the loss somewhat.
"""

from collections import Counter
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer
from projections import PROJECTIONS, replace_projection
from tables import print_row

from viewtrace import Recognizer
from viewtrace.backbones import mobilenet
from viewtrace.experiments.photos import PHOTO_SETS, load_photo_set
from viewtrace.models import recognizer
from viewtrace.recognition import crops, detector, evidence, proposals


def reweigh(model, rename):
    """A copy in which each identity feature's weight goes to `rename(name)`, or is dropped for None."""
    model = copy(model)
    model._calibration = deepcopy(model._calibration)
    for models in model._calibration.values():
        weights, models["identity"] = models["identity"], Counter()
        for name in filter(rename, weights):
            models["identity"][rename(name)] += weights[name]
    return model


@contextmanager
def keep_everything(teach):
    yield teach()


@contextmanager
def remove_competition(teach):
    """A cell speaks for each shortlisted object by its cosine alone, whatever the others reach."""
    yield reweigh(
        teach(), lambda name: None if name in ("vote", "gated aligned wins") else name.replace("wins", "mean")
    )


@contextmanager
def remove_hierarchy(teach):
    """Cells are not pooled into regions, nor checked against their positions in a view."""

    def rename(name):
        if name.startswith(("aligned", "best view")):
            return f"nearest {name.split()[-1]}"
        return (
            name if name.startswith(("nearest", "head", "gated head", "vote", "spread", "single")) else None
        )

    with patch.object(proposals, "pool_regions", lambda votes: votes):
        yield reweigh(teach(), rename)


@contextmanager
def remove_feedback(teach):
    """One pass over the whole photo, and no crop."""

    def examine_frame(self, frame, expected=None):
        yield evidence.gather_evidence(self.gallery, crops.crop_whole_frame(self.gallery.backbone, frame))

    with patch.object(detector.Detector, "examine_frame", examine_frame):
        yield teach()


@contextmanager
def remove_lda_heads(teach):
    yield reweigh(teach(), lambda name: None if "head" in name else name)


@contextmanager
def remove_objectness(teach):
    """In teaching and in asking, the object is whatever is near the middle."""
    centre_prior = property(lambda self: np.exp(-mobilenet.compute_radius(*self.coverage.shape)))
    with patch.object(mobilenet._MobileNetFeatures, "objectness", centre_prior):
        yield teach.__wrapped__()


@contextmanager
def change_projection(data, name, teach):
    backbone = mobilenet.MobileNetBackbone(replace_projection(data, name))
    with patch.object(recognizer, "create_backbone", lambda _: backbone):
        yield teach.__wrapped__()


def main(data: Path, only: list[str] | None = None, every: int = 3):
    variants = {
        "Everything": keep_everything,
        "No competition": remove_competition,
        "No hierarchy": remove_hierarchy,
        "No feedback": remove_feedback,
        "No LDA heads": remove_lda_heads,
        "No objectness": remove_objectness,
        **{name: partial(change_projection, data, name) for name in PROJECTIONS},
    }
    sets = [load_photo_set(data, name) for name in PHOTO_SETS]
    teachers = [cache(lambda teach=teach: Recognizer().fit(*teach)) for teach, _ in sets]
    print_row("Variant", *PHOTO_SETS, "Mean", header=True)
    for name in only or variants:
        scores = []
        for teach, (_, test) in zip(teachers, sets, strict=True):
            step = every if len(test.labels) > 100 else 1
            with variants[name](teach) as model:
                scores.append(100 * model.score(test.images[::step], test.labels[::step]))
        print_row(name, *scores, np.mean(scores))


if __name__ == "__main__":
    typer.run(main)
