"""A gallery as the named arrays of a model file, and back. Kernels check no bounds, so loading does."""

from collections.abc import Mapping, Sequence
from compression import zstd
from dataclasses import replace
from typing import Any

import numpy as np

from viewtrace.backbones.base import Backbone
from viewtrace.ops.index import Index
from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.recognition.alignment import MAX_VIEW_CELLS
from viewtrace.recognition.discriminant import Discriminant
from viewtrace.recognition.gallery import Fitted, Gallery, iterate_views
from viewtrace.recognition.view import LEVEL, ClipRecord, View

# These names are part of the file format.
BACKBONE, _INDEX, _HEAD, _COMPRESSED = "backbone", "index", "head{}", "{}.zstd"
_CODE_POOLS = "background", "common_scenery"
_MAX_COMPRESSION_RATIO = 1000
_CHUNK_LENGTH = 2**20


def export_gallery(gallery: Gallery) -> dict[str, np.ndarray]:
    arrays = _add_prefix(BACKBONE, gallery.backbone.arrays)
    for name, codes in zip(_CODE_POOLS, (gallery.background, gallery.common_scenery), strict=True):
        if codes:
            arrays[name] = np.concatenate(codes)
    if not gallery.objects:
        return arrays
    views = [view for _, view in iterate_views(gallery.objects)]
    texts = [(view.thumbnail, view.clip.source.encode(errors="replace")) for view in views]
    arrays |= {
        "view_counts": np.array(list(map(len, gallery.objects))),
        "row_counts": np.array([list(map(len, (view.codes, view.scenery, *view.samples))) for view in views]),
        "cells": np.concatenate([view.cells for view in views]),
        "fingerprints": np.array([view.fingerprint for view in views], np.uint32),
        "is_grey": np.array([view.is_grey for view in views]),
        "ids": np.array([(view.view_id, view.clip.clip_id) for view in views]),
        "boxes": np.array([view.box for view in views], np.uint8),
        "byte_counts": np.array([list(map(len, each)) for each in texts]),
        **_compress("bytes", [np.frombuffer(b"".join(each), np.int8) for each in texts]),
        **_compress("codes", [view.codes for view in views]),
        **_compress("scenery", [view.scenery for view in views]),
    }
    for head, discriminant in enumerate(gallery.fitted.discriminants):
        tables = {
            **_compress("views", [view.global_descriptors[head][None] for view in views]),
            **_compress("samples", [view.samples[head] for view in views]),
            "projection": discriminant.projection,
            "centres": discriminant.centres,
        }
        arrays |= _add_prefix(_HEAD.format(head), tables)
    return arrays | _add_prefix(_INDEX, gallery.fitted.descriptor_index.to_arrays())


def import_gallery(arrays: dict[str, np.ndarray], backbone: Backbone) -> Gallery:
    """Removes the compressed codes from `arrays` once they are expanded, to lower the peak memory."""
    local_length, *global_lengths = backbone.descriptor_lengths
    pools = (
        (get_checked_array(arrays, name, np.int8, (None, local_length)),) if name in arrays else ()
        for name in _CODE_POOLS
    )
    empty = Gallery(backbone, (), *pools)
    if "view_counts" not in arrays:
        return empty
    heads = [(select_prefix(_HEAD.format(head), arrays), each) for head, each in enumerate(global_lengths)]
    views = _read_views(arrays, local_length, heads)
    gallery = assemble_gallery(empty, _add_records(views, arrays) if "ids" in arrays else views, arrays)
    discriminants = []
    for head, length in heads:
        projection = get_checked_array(head, "projection", np.float32, (length, None))
        centres = get_checked_array(head, "centres", np.float32, (len(gallery.objects), projection.shape[1]))
        discriminants.append(Discriminant(projection, centres))
    index = Index.from_renumbered_arrays(
        select_prefix(_INDEX, arrays), gallery.code_count, gallery.take_codes
    )
    vars(gallery)["fitted"] = Fitted(index, discriminants)
    return gallery


def assemble_gallery(empty: Gallery, views: list[View], arrays: Mapping[str, np.ndarray]) -> Gallery:
    """Distribute loaded `views` to their objects. In a file without ids, each object is one clip."""
    view_counts = get_checked_array(arrays, "view_counts", np.int64, (None,), 1, len(views))
    is_valid = all(0 < len(view.cells) <= MAX_VIEW_CELLS and not view.cells[0, LEVEL] for view in views)
    check_stored(is_valid, "row_counts", "gives a view no cells, or too many")
    entries = list(zip(np.arange(len(view_counts)).repeat(view_counts).tolist(), views, strict=True))
    if "ids" not in arrays:
        clips = {owner: ClipRecord(view.fingerprint) for owner, view in entries}
        entries = [
            (owner, replace(view, view_id=view.fingerprint, clip=clips[owner])) for owner, view in entries
        ]
    return empty.add_views(entries, len(view_counts))


def select_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.partition(".")[2]: array for name, array in arrays.items() if name.startswith(f"{prefix}.")}


def split_rows(table: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    check_stored(lengths.min() >= 0 and lengths.sum() == len(table), "row_counts", "does not fit its table")
    stops = np.cumsum(lengths).tolist()
    return [table[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def _read_views(arrays: dict[str, np.ndarray], local_length: int, heads: list[tuple]) -> list[View]:
    """`heads` has each head's arrays and descriptor length."""
    row_counts = get_checked_array(arrays, "row_counts", np.int64, (None, 2 + len(heads)))
    code_counts, scenery_counts, *sample_counts = row_counts.T
    means, samples = (
        [_read_table(head, name, length) for head, length in heads] for name in ("views", "samples")
    )
    views = map(
        View,
        split_rows(_read_table(arrays, "codes", local_length), code_counts),
        split_rows(get_checked_array(arrays, "cells", np.uint8, (None, 7)), code_counts),
        split_rows(_read_table(arrays, "scenery", local_length), scenery_counts),
        zip(*means, strict=True),
        zip(*map(split_rows, samples, sample_counts, strict=True), strict=True),
        get_checked_array(arrays, "fingerprints", np.uint32, (None,)).tolist(),
        get_checked_array(arrays, "is_grey", np.bool_, (None,)).tolist(),
        strict=True,
    )
    return list(views)


def _add_records(views: list[View], arrays: dict[str, np.ndarray]) -> list[View]:
    ids = get_checked_array(arrays, "ids", np.int64, (len(views), 2), 0).tolist()
    boxes = get_checked_array(arrays, "boxes", np.uint8, (len(views), 4)).tolist()
    byte_counts = get_checked_array(arrays, "byte_counts", np.int64, (len(views), 2), 0)
    texts = [each.tobytes() for each in split_rows(_read_table(arrays, "bytes"), byte_counts.ravel())]
    return [
        replace(
            view,
            view_id=view_id,
            clip=ClipRecord(clip_id, source.decode()),
            thumbnail=thumbnail,
            box=tuple(box),
        )
        for view, (view_id, clip_id), thumbnail, source, box in zip(
            views, ids, texts[::2], texts[1::2], boxes, strict=True
        )
    ]


def _compress(name: str, parts: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The concatenation of int8 `parts`. Entropy coding saves a third."""
    compressor = zstd.ZstdCompressor(level=1)
    content = b"".join([*(compressor.compress(part.tobytes()) for part in parts), compressor.flush()])
    shape = sum(map(len, parts)), *parts[0].shape[1:]
    return {_COMPRESSED.format(name): np.frombuffer(content, np.uint8), f"{name}.shape": np.array(shape)}


def _read_table(arrays: dict[str, np.ndarray], name: str, *row_shape: int) -> np.ndarray:
    if name not in arrays:  # Format 3 is not compressed.
        content = get_checked_array(arrays, _COMPRESSED.format(name), np.uint8, (None,))
        shape = get_checked_array(arrays, f"{name}.shape", np.int64, (1 + len(row_shape),), 0)
        byte_count = np.prod(shape, dtype=float)
        check_stored(byte_count <= _MAX_COMPRESSION_RATIO * content.size + 2**26, name, "is too large")
        del arrays[_COMPRESSED.format(name)]
        arrays = {name: _decompress(name, content, shape)}
    return get_checked_array(arrays, name, np.int8, (None, *row_shape))


def _decompress(name: str, content: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """In chunks, because one call would hold the result twice."""
    try:
        table, decompressor, length = np.empty(shape.prod(), np.int8), zstd.ZstdDecompressor(), 0
        for start in range(0, len(content), _CHUNK_LENGTH):
            chunk = decompressor.decompress(content[start : start + _CHUNK_LENGTH].data, len(table) - length)
            table[length : length + len(chunk)] = np.frombuffer(chunk, np.int8)
            length += len(chunk)
    except (EOFError, MemoryError, zstd.ZstdError) as error:
        raise ValueError(f"`{name}`: {error}") from error
    check_stored(length == len(table), name, "is shorter than its shape")
    return table.reshape(shape)


def _add_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
