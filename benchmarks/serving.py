"""The throughput of `viewtrace serve` with 32 clients, against one `recognize` call, on photos/grocery.

    python benchmarks/serving.py DATA [--count N] [--repeats N]

Both decode the same files and use every core. The clients share the machine with the server. Runs of the two
alternate, and the table gives medians.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import typer
from tables import print_row

from viewtrace import Recognizer, find_clips
from viewtrace.experiments.photos import PHOTO_SETS
from viewtrace.media.layouts import find_files

CLIENT_COUNT = 32


def post_images(address: str, bodies: list[bytes]) -> tuple[list[str], list[float]]:
    """Each image's best label, and its latency in seconds. Each client has one persistent connection."""
    labels, latencies, indices = [""] * len(bodies), [], iter(range(len(bodies)))

    def run_client(_: int) -> None:
        with closing(HTTPConnection(address)) as connection:
            for index in indices:
                start = time.perf_counter()
                connection.request("POST", "/v1/recognize", bodies[index])
                labels[index] = json.load(connection.getresponse())["found"][0]["best_label"]
                latencies.append(time.perf_counter() - start)

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(run_client, range(CLIENT_COUNT)))
    return labels, latencies


def compare_throughput(model: Recognizer, address: str, paths: list[Path], repeats: int) -> None:
    bodies, rows = [path.read_bytes() for path in paths], []
    model.recognize(paths[:CLIENT_COUNT])  # The first calls create a network for each thread.
    post_images(address, bodies[:CLIENT_COUNT])
    for _ in range(repeats):
        start = time.perf_counter()
        expected = [each.best_label for each in model.recognize(paths)]
        batch_seconds = time.perf_counter() - start
        labels, latencies = post_images(address, bodies)
        server_seconds = time.perf_counter() - start - batch_seconds
        assert labels == expected, "The server's labels differ from those of `recognize`."
        rates = len(paths) / batch_seconds, len(paths) / server_seconds
        rows.append([*rates, 100 * rates[1] / rates[0], *1000 * np.percentile(latencies, [50, 95])])
    titles = "Batch, photos/s", f"{CLIENT_COUNT} clients, photos/s", "Ratio, %"
    print_row(*titles, "Median latency, ms", "95th percentile, ms", header=True)
    print_row(*np.median(rows, axis=0))


def main(data: Path, count: int = 400, repeats: int = 3) -> None:
    training_directory, test_directory = (data / "photos" / part for part in PHOTO_SETS["grocery"])
    paths = list(islice(cycle(find_files(test_directory)), count))
    model = Recognizer().fit_clips(find_clips(training_directory))
    with TemporaryDirectory() as directory:
        model.save(model_path := Path(directory, "grocery.viewtrace"))
        command = [sys.executable, "-m", "viewtrace", "serve", str(model_path), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                compare_throughput(model, urlsplit(server.stdout.readline().strip()).netloc, paths, repeats)
            finally:
                server.terminate()


if __name__ == "__main__":
    typer.run(main)
