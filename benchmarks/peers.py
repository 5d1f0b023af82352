"""The pretrained networks that a user would pick instead, frozen, with a small classifier on top."""

import hashlib
import sqlite3
from contextlib import closing
from functools import cache
from itertools import islice

import numpy as np
import pooch
import timm
import torch
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from transformers import AutoModel

from viewtrace.backbones.imagenet import IMAGENET_DEVIATION, IMAGENET_MEAN
from viewtrace.experiments.tasks import LabelledImages
from viewtrace.ops.views import Pose, warp_view
from viewtrace.recognition.augmentation import vary_viewpoint, vary_viewpoint_and_light

SIDE = 224
NETWORKS = {
    "MobileNetV3": "timm/mobilenetv3_large_100.ra_in1k",
    "ResNet-18": "timm/resnet18.a1_in1k",
    "DINOv2-small": "facebook/dinov2-small",
}


@cache
def load_network(peer):
    """A function from a normalised batch (n, 3, side, side) to embeddings."""
    if peer == "DINOv2-small":
        model = AutoModel.from_pretrained(NETWORKS[peer]).eval()
        return torch.inference_mode()(lambda batch: model(torch.from_numpy(batch)).pooler_output.numpy())
    model = timm.create_model(f"hf-hub:{NETWORKS[peer]}", pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    return torch.inference_mode()(lambda batch: model(torch.from_numpy(batch)).numpy())


def augment(teach):
    """Each image, and the two augmented views that `Recognizer` makes of it: turned, and turned and relit."""
    rng, images = np.random.default_rng(0), []
    for image in teach.images:
        view = warp_view(image, Pose.around((0, 0, *image.shape[1::-1]), SIDE), SIDE, SIDE)
        varied = (
            vary(np.rot90(view, rng.integers(1, 4)).copy(), rng)
            for vary in (vary_viewpoint, vary_viewpoint_and_light)
        )
        images += [image, *(each[..., :3].copy() for each in varied)]
    return LabelledImages(images, teach.labels.repeat(3))


def prepare(images, side=SIDE):
    """RGB arrays of any sizes, stretched and normalised as for ImageNet: (n, 3, side, side)."""
    pixels = np.array(
        [Image.fromarray(image[..., :3]).resize((side, side), Image.Resampling.BICUBIC) for image in images]
    )
    return ((pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION).transpose(0, 3, 1, 2)


def embed(peer, images):
    """Normalised embeddings. Each is computed once, and kept in the user's cache directory."""
    directory = pooch.os_cache("viewtrace")
    directory.mkdir(parents=True, exist_ok=True)
    keys = [
        hashlib.sha1(f"{peer}{SIDE}{image.shape}".encode() + image.tobytes()).digest() for image in images
    ]
    with closing(sqlite3.connect(directory / "embeddings.sqlite", timeout=600)) as store:
        store.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")

        def read_vector(key):
            return store.execute("SELECT vector FROM embeddings WHERE key = ?", (key,)).fetchone()

        missing = (index for index, key in enumerate(keys) if not read_vector(key))
        while batch := list(islice(missing, 16)):
            vectors = load_network(peer)(prepare([images[i] for i in batch]))
            rows = [(keys[i], vector.tobytes()) for i, vector in zip(batch, vectors, strict=True)]
            with store:
                store.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)
        return normalize([np.frombuffer(read_vector(key)[0], np.float32) for key in keys])


def fit_classifiers(embeddings, labels):
    """The three usual choices, fitted. A peer is credited with the best of them on each test."""
    choices = [
        KNeighborsClassifier(1),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
        LogisticRegression(alpha=0.01, max_iter=300),
    ]
    return [choice.fit(embeddings, labels) for choice in choices]
