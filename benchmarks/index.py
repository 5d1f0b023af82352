"""viewtrace's nearest-neighbour index beside faiss, on the descriptors of real photos and one thread.

python benchmarks/index.py DATA   (needs faiss-cpu)
"""

import time
from pathlib import Path

import faiss
import numpy as np
import typer
from tables import print_row

from viewtrace import Recognizer
from viewtrace.experiments.photos import load_photo_set
from viewtrace.ops.index import MAX_NEIGHBOURS, Index
from viewtrace.recognition.crops import crop_whole_frame
from viewtrace.recognition.view import CODE_SCALE

BUDGET, LIST_LENGTH = 1024, 128  # codes compared with each query, and in each of faiss's inverted lists


def build_own(codes):
    index = Index.from_codes(codes, CODE_SCALE)
    return lambda queries: index.search(queries, MAX_NEIGHBOURS, BUDGET)[0]


def build_faiss(codes, encoding):
    vectors, description = codes / np.float32(CODE_SCALE), f"IVF{len(codes) // LIST_LENGTH},{encoding}"
    index = faiss.index_factory(codes.shape[1], description, faiss.METRIC_INNER_PRODUCT)
    index.cp.niter, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = 4, 1, 32
    index.train(vectors)
    index.add(vectors)
    index.nprobe = BUDGET // LIST_LENGTH
    return lambda queries: index.search(queries, MAX_NEIGHBOURS)[1]


def main(data: Path):
    faiss.omp_set_num_threads(1)
    teach, test = load_photo_set(data, "grocery")
    gallery = Recognizer().fit(*teach)._gallery
    codes = gallery.stack_codes()
    crops = [crop_whole_frame(gallery.backbone, image).features.descriptors for image in test.images[::10]]
    crops = [each.reshape(-1, codes.shape[1]) for each in crops]
    nearest = [(each @ codes.T.astype(np.float32)).argmax(axis=1) for each in crops]
    print_row(f"Index of {len(codes):,} codes", "Build, ms", "Search, µs a crop", "Recall", header=True)
    for name in "viewtrace", "Flat", "SQ8", "PQ64x4fs":
        start = time.perf_counter()
        search = build_own(codes) if name == "viewtrace" else build_faiss(codes, name)
        built = time.perf_counter()
        found = list(map(search, crops))
        seconds = (time.perf_counter() - built) / len(crops)
        recall = (np.concatenate(found) == np.concatenate(nearest)[:, None]).any(axis=1).mean()
        print_row(name, 1e3 * (built - start), 1e6 * seconds, 100 * recall)


if __name__ == "__main__":
    typer.run(main)
