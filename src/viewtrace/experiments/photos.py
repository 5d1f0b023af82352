"""Real photos whose teaching and test images come from different occasions."""

from pathlib import Path

from viewtrace.experiments.tasks import LabelledImages, load_labelled_images

#: By name, the directories under `photos/` to teach and to test. Each has a directory for each label.
PHOTO_SETS = {
    "grocery": ("grocery/teach", "grocery/test"),
    "catalogue": ("grocery/catalogue", "grocery/test"),
    "hope": ("hope/teach", "hope/test"),
    "parts": ("parts/teach", "parts/test"),
    "minifigures": ("minifigures/teach", "minifigures/test"),
}


def load_photo_set(data: Path, name: str) -> tuple[LabelledImages, LabelledImages]:
    teach, test = (load_labelled_images(data / "photos" / part) for part in PHOTO_SETS[name])
    return teach, test
