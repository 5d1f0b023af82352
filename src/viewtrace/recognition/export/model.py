"""A `Detector` as one self-contained ONNX model.

The modules of this package restate their namesakes in `recognition` as graph operators, and
`tests/recognition/test_export.py` checks that both compute the same values.
"""

import json
from collections.abc import Sequence

import numpy as np
import onnx

from viewtrace.backbones.mobilenet import MobileNetBackbone
from viewtrace.backbones.mobilenet_graph import build_network
from viewtrace.media.clips import Label
from viewtrace.media.outputs import OUTPUT_MARKER
from viewtrace.network.onnx_model import create_onnx_model
from viewtrace.recognition.detector import Detector
from viewtrace.recognition.export.crops import Frame
from viewtrace.recognition.export.detection import recognize_frame
from viewtrace.recognition.export.gallery import GalleryTables
from viewtrace.recognition.export.serialization import create_input, create_model
from viewtrace.recognition.export.tensor import create_compact_constant
from viewtrace.recognition.gallery import Gallery
from viewtrace.runtime.errors import InputError

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])


def export_detector(detector: Detector, labels: Sequence[Label], threshold: float) -> bytes:
    """The serialised model. `labels` are by class index; its outputs list them in sorted order."""
    frame = create_frame(detector.gallery)
    probabilities, confidence = recognize_frame(GalleryTables(detector.gallery), detector.calibration, frame)
    metadata = {"labels": sorted(labels), "threshold": float(threshold)}
    # OpenCV has no API for `metadata_props`, so the metadata is an output too.
    characters = np.frombuffer(json.dumps(metadata).encode("ascii"), np.uint8)[None]
    model = create_model(
        {
            "probabilities": (probabilities.take(np.argsort(labels), axis=1), [1, len(labels)]),
            "confidence": (confidence, [1, 1]),
            "metadata": (create_compact_constant(characters), [1, characters.size]),
        }
    )
    model.producer_name, model.doc_string = "viewtrace", OUTPUT_MARKER
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    return model.SerializeToString()


def create_frame(gallery: Gallery) -> Frame:
    """The graph's input, without colour if the taught frames had none."""
    backbone = gallery.backbone
    if not isinstance(backbone, MobileNetBackbone):
        raise InputError(
            f'only the "{MobileNetBackbone.kind}" backbone can be exported, not "{backbone.kind}". '
            "Learn a new model with the default `--features`."
        )
    network = build_network(backbone.read_weights())
    model = create_onnx_model(
        {"image": network.image, "radius": network.radius},
        {
            "descriptors": network.descriptors,
            "objectness": network.objectness,
            "last_block": network.last_block,
        },
    )
    image = create_input("image", [1, 3, "height", "width"])
    if gallery.is_grey:
        image = (image * _LUMA_WEIGHTS[:, None, None]).sum(1).round() * np.ones((3, 1, 1))
    return Frame(image, model.graph, backbone.config)
