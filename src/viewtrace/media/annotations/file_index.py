"""Lookup of the images that annotations name. Exports often keep the paths of another machine."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from viewtrace.media.file_types import has_image_suffix, list_visible_paths, sort_naturally
from viewtrace.runtime.errors import InputError

IMAGE_DIRECTORY_NAMES = {"images", "jpegimages"}


class FileIndex:
    """The files below `root`, which are listed only if they are needed."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        return list(_walk_files(self.root))

    @cached_property
    def images(self) -> list[Path]:
        return list(filter(has_image_suffix, self.files))

    def find_image(self, names: Iterable[str], referrer: Path) -> Path | None:
        """The image for the first of `names` that has one. `referrer` is the file that names it."""
        for name in map(parse_foreign_path, names):
            if (path := join_paths(referrer.parent, name)).is_file():
                return path
            # If its own directory lacks the image, one of that name elsewhere is another image.
            is_local = len(name.parts) > 1 and path.parent.is_dir()
            candidates = self._images_by_name.get(_normalize_name(name.name), [])
            if candidates := [each for each in candidates if not is_local or each.parent == path.parent]:
                return _select_nearest(candidates, name, referrer)
        return None

    @cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        images = defaultdict(list)
        for path in self.images:
            for name in path.name, path.stem:
                images[_normalize_name(name)].append(path)
        return images


def parse_foreign_path(text: str) -> PurePosixPath:
    return PurePosixPath(text.replace("\\", "/"))


def join_paths(directory: Path, name: str | os.PathLike) -> Path:
    """Without "..", so that equal files have equal paths."""
    return Path(os.path.normpath(directory / name))


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _select_nearest(candidates: list[Path], name: PurePosixPath, referrer: Path) -> Path:
    """Rank by the trailing directories shared with `name`, then by the words shared with `referrer`."""
    name_parts = list(map(_normalize_name, name.parent.parts[::-1]))
    words = set(map(_normalize_name, (*referrer.parent.parts, *re.split(r"[_.-]", referrer.stem))))

    def rank_candidate(path: Path) -> tuple[int, int, bool]:
        parts = list(map(_normalize_name, path.parent.parts[::-1]))
        is_shared = [first == second for first, second in zip(parts, name_parts, strict=False)]
        shared_count = [*is_shared, False].index(False)
        return shared_count, len(words.intersection(parts)), not IMAGE_DIRECTORY_NAMES.isdisjoint(parts)

    best, *others = sorted(candidates, key=rank_candidate, reverse=True)
    if others and rank_candidate(others[0]) == rank_candidate(best):
        raise InputError(f"the image {str(name)!r} is ambiguous: it may be {best} or {others[0]}")
    return best


def _walk_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (resolved := directory.resolve()) not in ancestors:  # Otherwise it is a symbolic link cycle.
        for path in sort_naturally(list_visible_paths(directory)):
            if path.is_dir():
                yield from _walk_files(path, (*ancestors, resolved))
            elif path.is_file():
                yield path
