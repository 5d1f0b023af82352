"""Relative paths of dropped files → labelled clips. Only names are available, not contents."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from mimetypes import MimeTypes
from pathlib import Path

from natsort import natsorted, ns

from viewtrace.media.file_types import has_camera_name, is_camera_raw, is_sidecar, is_system_name
from viewtrace.media.layouts import normalize_label
from viewtrace.studio.schemas import FileGroup, FileGrouping

MAX_FILES_PER_REQUEST = 1000  # Starlette's limit for a multipart form
_MIME_TYPES = MimeTypes()  # Unlike the module's functions, it ignores the system's tables.
_OTHER_IMAGE_SUFFIXES = {"", ".apng", ".hif", ".jfif"}


def group_files(names: Sequence[str]) -> FileGrouping:
    """A directory's images form one group. Any other file is a group by itself, and so fails alone."""
    ordered = natsorted(
        enumerate(map(Path, names)), lambda entry: (*entry[1].parent.parts, entry[1].stem), alg=ns.IGNORECASE
    )
    paths = {
        index: path
        for index, path in ordered
        if path.name and not (is_sidecar(path) or any(map(is_system_name, path.parts)))
    }
    root = _find_dataset_root(list(paths.values()))
    loose_files = [path for path in paths.values() if path.parent == root]
    # A single video, or one among images, needs a label from the user.
    uses_stems = bool(root.name) or (len(paths) > 1 and not any(map(_is_image, loose_files)))
    groups: defaultdict[tuple[str | None, Path], list[int]] = defaultdict(list)
    skipped = []
    for index, path in paths.items():
        is_stray = root.name and path.parent == root and (_is_image(path) or has_camera_name(path))
        if is_stray or is_camera_raw(path) or root not in path.parents:
            skipped.append(str(path))
            continue
        first, *rest = path.relative_to(root).parts
        label = normalize_label(first if rest else path.stem) if rest or uses_stems else None
        groups[label, path.parent if _is_image(path) else path].append(index)
    return FileGrouping(
        groups=[
            FileGroup(
                label=label, name=_describe_group(source, paths[batch[0]], len(batch)), indices=[*batch]
            )
            for (label, source), indices in groups.items()
            for batch in batched(indices, MAX_FILES_PER_REQUEST, strict=False)
        ],
        skipped=skipped,
    )


def _find_dataset_root(paths: list[Path]) -> Path:
    """The directory that has an entry for each object. It is "." if those entries were dropped."""
    top_names = {path.parts[0] for path in paths}
    if len(top_names) != 1 or len(paths[0].parts) == 1:
        return Path()
    root = Path(*top_names)
    for path in paths:
        if len(path.parts) > 3 and path.parts[1].lower() == "train":
            return root / path.parts[1]
    has_subdirectories = any(path.parent != root for path in paths)
    has_named_videos = len(paths) > 1 and not any(_is_image(path) or has_camera_name(path) for path in paths)
    return root if has_subdirectories or has_named_videos else Path()


def _is_image(path: Path) -> bool:
    media_type = _MIME_TYPES.guess_file_type(path.name)[0] or ""
    return media_type.startswith("image/") or path.suffix.lower() in _OTHER_IMAGE_SUFFIXES


def _describe_group(source: Path, first: Path, file_count: int) -> str:
    return source.name or (first.name if file_count == 1 else f"{file_count} images")
