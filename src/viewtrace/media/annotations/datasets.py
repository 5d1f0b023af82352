"""A directory or an annotation file → the annotated images of one split."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from viewtrace.media.annotations.coco import read_coco, select_coco_files
from viewtrace.media.annotations.file_index import FileIndex, join_paths
from viewtrace.media.annotations.records import AnnotatedImage, ImageRecord, resolve_record
from viewtrace.media.annotations.split_selection import assign_splits
from viewtrace.media.annotations.table import read_table, select_table_files
from viewtrace.media.annotations.voc import read_voc, select_voc_files
from viewtrace.media.annotations.yolo import is_class_file, read_yolo
from viewtrace.media.file_types import has_media_suffix
from viewtrace.media.splits import Split, choose_split_name
from viewtrace.runtime.errors import InputError, prefix_errors
from viewtrace.runtime.parallel import thread_map

Warn = Callable[[str, Path], None]  # takes a message, and a path to list after it

_READERS = {".json": read_coco, ".xml": read_voc, ".csv": read_table, ".tsv": read_table, ".txt": read_table}
_ANNOTATION_DIRECTORY_NAMES = "ann", "anns", "annotation", "annotations", "labels"


def is_annotation_file(path: Path) -> bool:
    return not path.is_dir() and (is_class_file(path) or path.suffix.lower() in _READERS)


def read_annotation_file(file: Path, split: Split, warn: Warn) -> list[AnnotatedImage]:
    file = join_paths(Path(), file)
    index = _create_index(file.parent)
    if is_class_file(file):
        records = assign_splits(read_yolo(index, file), index, is_file_per_image=True)
    else:
        records = assign_splits(_read_files([file], index), index, is_file_per_image=False)
    if not records:
        raise InputError(f"{file}: no annotated images were found")
    return _resolve_split(records, file, split, warn)


def read_annotated_directory(
    directory: Path, split: Split, split_directories: Collection[Path], warn: Warn
) -> list[AnnotatedImage]:
    """Empty if there are no annotations, or none for the images in `split_directories`, if there are any."""
    directory = join_paths(Path(), directory)
    index = _create_index(directory)
    files = (index if index.root == directory else FileIndex(directory)).files
    coco_files, voc_files, table_files = (
        select_coco_files(files),
        select_voc_files(files),
        select_table_files(files),
    )
    yolo_records = [] if coco_files or voc_files else read_yolo(index)
    selected_files = [] if yolo_records else coco_files or voc_files or table_files
    records = yolo_records or _read_files(selected_files, index)
    paths = {record.path for record in records if record.path}
    parents = {parent.name for path in paths for parent in path.parents if parent.parent == directory}
    if split_directories and parents.isdisjoint(each.name for each in split_directories):
        records, selected_files = [], []
    for file in sorted({*coco_files, *voc_files, *table_files}.difference(selected_files)):
        warn("Annotations were not read (to use a file, give its path):", file)
    if not records:
        return []
    for path in filter(has_media_suffix, files):
        if path not in paths:
            warn("Input was skipped (not in the annotations):", path)
    records = assign_splits(
        records, index, is_file_per_image=bool(yolo_records or (voc_files and not coco_files))
    )
    return _resolve_split(records, directory, split, warn)


def _create_index(directory: Path) -> FileIndex:
    """Images are below the annotations' directory, or beside it if it holds annotations only."""
    is_beside = directory.absolute().name.lower() in _ANNOTATION_DIRECTORY_NAMES
    return FileIndex(join_paths(directory, "..") if is_beside else directory)


def _read_files(files: Iterable[Path], index: FileIndex) -> list[ImageRecord]:
    records = []
    for file in files:
        for record in _READERS[file.suffix.lower()](file):
            with prefix_errors(record.location):
                records.append(record._replace(path=index.find_image(record.names, file)))
    return records


def _resolve_split(
    records: list[ImageRecord], source: Path, split: Split, warn: Warn
) -> list[AnnotatedImage]:
    available = {name for record in records for name in record.splits}
    name = choose_split_name(split, available)
    if name and len(available) > 1 and not all(name in record.splits for record in records):
        records = [record for record in records if name in record.splits]
        warn(f"Only the {name} split is read from", source)
    elif available and not name and split == "test":
        warn("There is no test split, so the training split is read from", source)
    first_records: dict[Path, ImageRecord] = {}
    for record in records:
        if record.path and (first := first_records.setdefault(record.path, record)) is not record:
            raise InputError(f"{record.location}: {record.path} is also annotated in {first.location}")
    images = list(thread_map(resolve_record, records, None))
    if not any(image.objects for image in images):
        raise InputError(f"{source}: it has no boxes, other than crowds and difficult objects")
    return images
