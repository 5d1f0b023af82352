"""Assignment of annotated images to splits."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from viewtrace.media.annotations.file_index import FileIndex
from viewtrace.media.annotations.records import ImageRecord
from viewtrace.media.splits import ALL_SPLIT_NAMES
from viewtrace.runtime.errors import prefix_errors

# As in "val", "train2017" and "obj_train_data"; but "test tube" is an object.
_SPLIT_PATTERN = re.compile(rf"(?:obj_|autosplit_)?({'|'.join(ALL_SPLIT_NAMES)})(?:\d{{4}}|_data)?")


def assign_splits(records: list[ImageRecord], index: FileIndex, is_file_per_image: bool) -> list[ImageRecord]:
    """Fill in `splits` from the first of: the record, a list of images, its file's path, its image's."""
    listed = _read_split_lists(index) if is_file_per_image else {}

    def find_splits(record: ImageRecord) -> frozenset[str]:
        words = [] if is_file_per_image else re.split(r"[_.-]", record.file.stem)
        for path in filter(None, (record.file, record.path)):
            words += path.relative_to(index.root).parent.parts if path.is_relative_to(index.root) else ()
        stated = record.splits.intersection(ALL_SPLIT_NAMES)
        return stated or frozenset(listed.get(record.path) or _find_split_names(words)[:1])

    return [record._replace(splits=find_splits(record)) for record in records]


def read_image_list(file: Path, index: FileIndex) -> list[Path]:
    """The existing images among those that `file` names, one on each line."""
    with prefix_errors(file, UnicodeError):
        names = filter(None, map(str.strip, file.read_text(encoding="utf-8-sig").splitlines()))
        return [image for name in names if (image := index.find_image([name], file))]


def _find_split_names(words: Iterable[str]) -> list[str]:
    return [match[1] for word in words if (match := _SPLIT_PATTERN.fullmatch(word.lower()))]


def _read_split_lists(index: FileIndex) -> dict[Path | None, set[str]]:
    """Darknet's train.txt, and Pascal VOC's ImageSets/Main/train.txt."""
    splits: dict[Path | None, set[str]] = defaultdict(set)
    for file in index.files:
        if file.suffix == ".txt" and file.parent.name not in ("Action", "Layout", "Segmentation"):
            for split in _find_split_names([file.stem]):
                for image in read_image_list(file, index):
                    splits[image].add(split)
    return splits
