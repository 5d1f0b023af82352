"""What a user would write instead of the command line: MobileNetV3 in OpenCV, and the nearest neighbour.

python benchmarks/speed_peer.py learn|recognize|serve NETWORK.onnx [SOURCE]

It names the whole image, and neither finds the object nor says "unknown". So it decodes to 224×224.
With "-" for the network it only decodes, which is the lower bound for any program.
"""

import io
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
lazy import socket

import numpy as np
from PIL import Image
lazy import av
lazy import cv2
lazy import uvicorn
lazy from fastapi import FastAPI, Request

SIDE = 224
CORES = len(os.sched_getaffinity(0))
MEAN, DEVIATION = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


def read_photo(file):
    image = Image.open(file)
    image.draft("RGB", (SIDE, SIDE))
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def read_frames(path):
    reformatter = av.video.reformatter.VideoReformatter()
    with av.open(path) as video:
        video.streams.video[0].cctx.thread_type = "AUTO"
        for frame in video.decode(video=0):
            yield reformatter.reformat(
                frame, SIDE, SIDE, "rgb24", interpolation="AREA", threads=1
            ).to_ndarray()


def create_embedder(network, threads):
    if network == "-":
        return lambda pixels: pixels[0, 0]
    cv2.setNumThreads(threads)
    local = threading.local()

    def embed(pixels):
        if not hasattr(local, "network"):
            local.network = cv2.dnn.readNetFromONNX(network)
        local.network.setInput(np.ascontiguousarray(((pixels - MEAN) / DEVIATION).transpose(2, 0, 1))[None])
        vector = local.network.forward("embedding").ravel()
        return vector / np.linalg.norm(vector)

    return embed


def embed_source(network, source):
    """An image to each core at a time, which beats giving each image every core."""
    embed = create_embedder(network, CORES if source.suffix == ".jpg" else 1)
    with ThreadPoolExecutor(CORES) as pool:
        if source.suffix == ".mp4":
            yield from pool.map(embed, read_frames(source))
        else:
            files = sorted(source.rglob("*.jpg")) if source.is_dir() else [source]
            yield from pool.map(lambda file: embed(read_photo(file)), files)


def serve(classify):
    app, listener = FastAPI(), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @app.post("/api/recognize")
    async def recognize(request: Request):
        return classify(read_photo(io.BytesIO(await request.body())))

    print("http://{}:{}/".format(*listener.getsockname()), flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def main(job, network, source=None):
    gallery_path = Path(f"{network}.npy")
    if job == "learn":
        return np.save(gallery_path, list(embed_source(network, Path(source))))
    gallery = np.load(gallery_path)
    if job == "serve":
        embed = create_embedder(network, CORES)
        return serve(lambda pixels: int((gallery @ embed(pixels)).argmax()))
    for vector in embed_source(network, Path(source)):
        print((gallery @ vector).argmax())


if __name__ == "__main__":
    main(*sys.argv[1:])
