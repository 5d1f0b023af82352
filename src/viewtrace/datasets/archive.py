"""Locates a public dataset in a user's directory, or downloads it and verifies its checksum."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

lazy import pooch

from viewtrace.runtime.errors import InputError, prefix_errors


class Archive(NamedTuple):
    url: str
    checksum: str
    directory: str  # the archive's top directory

    def locate(self, directory: str | os.PathLike | None) -> Path:
        """Return the dataset's root, given that or its parent. Download it if `directory` is None."""
        parent = self._download() if directory is None else Path(directory)
        if not parent.is_dir():
            raise InputError(f"{parent}: no such directory")
        # Absolute, because a cluster's workers have different working directories.
        return (parent / self.directory if (parent / self.directory).is_dir() else parent).absolute()

    def _download(self) -> Path:
        cache = get_cache_directory()
        unpack = pooch.Unzip if self.url.endswith(".zip") else pooch.Untar
        with prefix_errors(self.url, ValueError):
            pooch.retrieve(self.url, self.checksum, path=cache, processor=unpack(extract_dir="unpacked"))
        return cache / "unpacked" / self.directory


def get_cache_directory() -> Path:
    return Path(os.environ.get("VIEWTRACE_CACHE") or pooch.os_cache("viewtrace"))


def list_numbered_files(paths: Iterable[Path], name: re.Pattern[str]) -> list[tuple[tuple[int, ...], Path]]:
    """Return sorted (integer groups, path) pairs for the paths whose stems match `name`."""
    matches = ((name.fullmatch(path.stem), path) for path in paths)
    return sorted((tuple(map(int, match.groups())), path) for match, path in matches if match)
