"""One pinned file from the model hub: downloaded once, and checked by its hash at each load."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

lazy from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
lazy from tqdm import tqdm

from viewtrace.runtime.errors import InputError, prefix_errors

_TIMEOUT_SECONDS = 5

#: If set, it returns the content of a file that is not in the cache, and nothing is downloaded or written.
download_override: ContextVar[Callable[[HubFile], bytes] | None] = ContextVar(
    "download_override", default=None
)


class HubFile(NamedTuple):
    repository: str
    revision: str
    filename: str
    sha256: str
    byte_count: int

    def read(self, directory: str | None = None) -> bytes:
        """The file in `directory`; by default the one in the hub's cache, which is filled if need be."""
        path = Path(directory, self.filename) if directory else self._get_cache_path()
        if not (directory or path.is_file()):
            if override := download_override.get():
                return override(self)
            path = self._fetch()
        with prefix_errors(path):
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() != self.sha256:
                raise InputError(
                    f"its SHA-256 is not {self.sha256}. Replace it with a new copy of {self._format_url()}"
                )
        return content

    def is_in(self, directory: str | os.PathLike) -> bool:
        """Whether `directory` has a file of this name and size. `read` checks its content."""
        path = Path(directory, self.filename)
        return path.is_file() and path.stat().st_size == self.byte_count

    def _get_cache_path(self) -> Path:
        name = f"models--{self.repository.replace('/', '--')}"
        return Path(constants.HF_HUB_CACHE, name, "snapshots", self.revision, self.filename)

    def _fetch(self) -> Path:
        # By default the client asks the hub for a list of coding agents, and reports which one is running.
        setting, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
        try:
            return self._download()
        except Exception as error:  # The hub's client raises errors of many unrelated classes.
            raise InputError(
                f"Cannot download the weights of {self.repository} ({' '.join(str(error).split())}). "
                f"Copy {self._format_url()} to {self._get_cache_path()}, "
                "or into a directory that you pass as `features`. "
                'features="learned" (--features learned) needs no download.'
            ) from error
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = setting

    def _download(self) -> Path:
        class ProgressBar(tqdm):
            def __init__(self, *arguments: object, **options: object) -> None:
                super().__init__(*arguments, **options | {"disable": None, "leave": False})

        # Without a network `hf_hub_download` retries for half a minute. This request is made only once.
        get_hf_file_metadata(self._format_url(), token=False, timeout=_TIMEOUT_SECONDS)
        print(f"Downloading {self.repository} ({self.byte_count / 1e6:.0f} MB), once.", file=sys.stderr)
        return Path(
            hf_hub_download(
                self.repository,
                self.filename,
                revision=self.revision,
                cache_dir=constants.HF_HUB_CACHE,
                token=False,
                tqdm_class=ProgressBar,
            )
        )

    def _format_url(self) -> str:
        return hf_hub_url(self.repository, self.filename, revision=self.revision)
