"""The default backbone with its head, in viewtrace's kernel and in OpenCV. Run nothing else meanwhile.

python benchmarks/network.py
"""

from functools import partial

import cv2
import numpy as np
from speed import time_once
from tables import print_row

from viewtrace.backbones.mobilenet_graph import build_network
from viewtrace.backbones.registry import create_backbone
from viewtrace.network.onnx_model import create_onnx_model
from viewtrace.runtime.parallel import limit_threads


def main():
    backbone = create_backbone("mobilenetv3")
    nodes = build_network(backbone.read_weights())._asdict()
    outputs = {name: nodes[name] for name in ("objectness", "descriptors", "last_block")}
    model = create_onnx_model({name: nodes[name] for name in ("image", "radius")}, outputs)
    network = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    view = np.random.default_rng(0).integers(256, size=(192, 192, 4), dtype=np.uint8)
    network.setInput(np.zeros((1, 3, 192, 192), np.float32), "image")
    network.setInput(np.zeros((1, 1, 12, 12), np.float32), "radius")
    contenders = lambda: backbone.describe(view).descriptors, partial(network.forward, list(outputs))
    print_row("Threads", "viewtrace, ms", "OpenCV, ms", header=True)
    for thread_count in 1, 2:
        cv2.setNumThreads(thread_count)
        with limit_threads(thread_count):
            times = [[[time_once(each) for _ in range(20)] for each in contenders] for _ in range(5)]
        print_row(thread_count, *np.median(times, axis=(0, 2)).tolist())


if __name__ == "__main__":
    main()
