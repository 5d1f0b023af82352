"""The model file's container: safetensors arrays under a JSON header. Reading it runs no code."""

import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from viewtrace.media.atomic_write import replace_atomically
from viewtrace.media.thumbnails import THUMBNAIL_SHAPE
from viewtrace.ops.validation import check_stored, get_checked_array
from viewtrace.runtime.errors import InputError, prefix_errors

VERSION = 5
MAX_BYTES = 16 * 2**30

# These keys are part of the format.
_HEADER_KEY, _THUMBNAILS_KEY, _CHECKSUM_KEY, _ARRAY_PREFIX = "viewtrace", "thumbnails", "checksum", "learned/"
# What follows the header's length in every model file. It distinguishes a truncated model from another file.
_SIGNATURE = b'{"__metadata__":{"viewtrace":'
_HEADER_TYPES: dict[str, Any] = {
    "version": int,
    "estimator": str,
    "parameters": dict,
    "labels": list,
    "metadata": dict,
    "subclass": str | None,
}


class Contents(NamedTuple):
    """Everything that a file stores about a model.

    `estimator` names a built-in class; `subclass` is the qualified name of the saved subclass of it, if any.
    """

    estimator: str
    parameters: dict[str, Any]
    labels: list[Any]
    thumbnails: np.ndarray
    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]
    subclass: str | None = None


def write_contents(contents: Contents, path: str | os.PathLike) -> None:
    """Replace `path` atomically."""
    header = {
        "version": VERSION,
        "estimator": contents.estimator,
        "parameters": contents.parameters,
        "labels": contents.labels,
        "metadata": contents.metadata,
    }
    if contents.subclass:
        header["subclass"] = contents.subclass
    arrays = {_ARRAY_PREFIX + name: np.asarray(array, order="C") for name, array in contents.arrays.items()}
    arrays[_THUMBNAILS_KEY] = contents.thumbnails
    with prefix_errors(path, SafetensorError):
        text = json.dumps(header, default=_convert_to_json)
        _check_size(len(text) + sum(array.nbytes for array in arrays.values()))
        arrays[_CHECKSUM_KEY] = _compute_checksum(text, arrays)
        with replace_atomically(path) as temporary:
            save_file(arrays, temporary, {_HEADER_KEY: text})


def read_contents(path: Path) -> Contents:
    check_signature(path)
    _check_size(path.stat().st_size)
    try:
        with safe_open(path, "numpy") as tensors:
            text = tensors.metadata()[_HEADER_KEY]
            header = _parse_header(text)
            arrays = {name: tensors.get_tensor(name) for name in tensors.keys()}  # noqa: SIM118
        if not np.array_equal(arrays.pop(_CHECKSUM_KEY), _compute_checksum(text, arrays)):
            raise InputError("the model file is damaged (its checksum does not match)")
        get_checked_array(arrays, _THUMBNAILS_KEY, np.uint8, (len(header["labels"]), *THUMBNAIL_SHAPE))
        return Contents(
            estimator=header["estimator"],
            parameters={name: _restore_tuples(value) for name, value in header["parameters"].items()},
            labels=header["labels"],
            thumbnails=arrays.pop(_THUMBNAILS_KEY),
            arrays={name.removeprefix(_ARRAY_PREFIX): array for name, array in arrays.items()},
            metadata=header["metadata"],
            subclass=header.get("subclass"),
        )
    except InputError:
        raise
    except (SafetensorError, AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"the model file is truncated or damaged ({error})") from error


def check_signature(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(8 + len(_SIGNATURE))[8:] != _SIGNATURE:
            raise InputError("not a viewtrace model file")


def _parse_header(text: str) -> dict[str, Any]:
    header = json.loads(text)
    if header["version"] > VERSION:
        raise InputError(
            f"a newer viewtrace wrote it (format {header['version']}; this one reads {VERSION}). "
            "Please upgrade."
        )
    for name, expected_type in _HEADER_TYPES.items():
        check_stored(isinstance(header.get(name), expected_type), name, "is missing or has the wrong type")
    check_stored(len(set(header["labels"])) == len(header["labels"]), "labels", "has a duplicate")
    return header


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{byte_count:,} bytes is over the limit for a model, {MAX_BYTES / 2**30:g} GiB")


def _compute_checksum(text: str, arrays: dict[str, np.ndarray]) -> np.ndarray:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return np.array([checksum], np.uint32)


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"{value!r} cannot be saved: parameters must be numbers, strings or tuples of them")


def _restore_tuples(value: Any) -> Any:
    """JSON stores a tuple as a list."""
    return tuple(map(_restore_tuples, value)) if isinstance(value, list) else value
