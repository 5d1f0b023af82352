"""The names of a data set's splits."""

from collections.abc import Container
from typing import Literal

Split = Literal["train", "test"]

# In order of preference.
SPLIT_NAMES = {
    "train": ("train", "training", "teach"),
    "test": ("test", "testing", "val", "valid", "validation"),
}
ALL_SPLIT_NAMES = (*SPLIT_NAMES["train"], *SPLIT_NAMES["test"])


def choose_split_name(split: Split, available: Container[str]) -> str | None:
    return next((name for name in SPLIT_NAMES[split] if name in available), None)
