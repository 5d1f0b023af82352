"""Frames a second and latency through the studio's page, in headless Chromium, on rendered objects.

    python benchmarks/studio.py

The camera is a 640×480 video of 30 frames a second, which is the upper bound. Latency runs from
frame capture until the result is drawn. The browser and the server share the machine.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Page, sync_playwright

from viewtrace import Recognizer
from viewtrace.datasets.turntable import turntable
from viewtrace.datasets.webcam import HEIGHT, WIDTH, render_presentation, write_camera_file
from viewtrace.ops.clutter import generate_clutter

OBJECT_COUNT, KNOWN_SEED, UNKNOWN_SEED = 10, 1, 15
DURATION_SECONDS = 4
CLUTTER = generate_clutter(np.random.default_rng(1), WIDTH)[:HEIGHT]
# Case name: (object seed, background, mode label, whether a training clip is being recorded)
CASES = {
    "Taught object, plain backdrop": (KNOWN_SEED, None, "Main object", False),
    "The same, with why": (KNOWN_SEED, None, "Why", False),
    "The same, while teaching": (KNOWN_SEED, None, "Main object", True),
    "Taught object in clutter": (KNOWN_SEED, CLUTTER, "Main object", False),
    "The same, every object": (KNOWN_SEED, CLUTTER, "Every object", False),
    "Unknown object, plain backdrop": (UNKNOWN_SEED, None, "Main object", False),
    "Unknown object in clutter": (UNKNOWN_SEED, CLUTTER, "Main object", False),
}
COLLECT_LATENCIES_JS = """(seconds) => new Promise((resolve) => {
    const timings = [];
    addEventListener("inferenceend", ({ detail }) => timings.push(detail.end - detail.start));
    setTimeout(() => resolve(timings), 1000 * seconds);
})"""


def measure_case(page: Page, mode: str, is_recording: bool) -> str:
    page.get_by_label(mode).check()
    page.locator("#result").wait_for()
    if is_recording:
        page.locator("#name").fill("another")
        page.locator("#record").click()
    page.wait_for_timeout(500)
    latencies = page.evaluate(COLLECT_LATENCIES_JS, DURATION_SECONDS)
    median, p95 = np.percentile(latencies, [50, 95])
    return f"{len(latencies) / DURATION_SECONDS:.0f} | {median:.0f} | {p95:.0f}"


def main(directory: Path) -> None:
    model_path, camera_path = directory / "objects.viewtrace", directory / "camera.y4m"
    Recognizer().fit(*turntable(OBJECT_COUNT, range(0, 360, 10))).save(model_path)
    command = [sys.executable, "-m", "viewtrace", "studio", str(model_path), "--port", "0", "--no-browser"]
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={camera_path}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            url = server.stdout.readline().strip()
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
            print("| The camera shows | Frames a second | Median latency, ms | 95th percentile, ms |")
            print("| --- | --- | --- | --- |")
            for name, (seed, background, mode, is_recording) in CASES.items():
                frames = list(render_presentation(seed, range(3, 63, 4), background))
                write_camera_file(camera_path, frames + frames[::-1])
                with browser.new_page(permissions=["camera"]) as page:
                    page.goto(url)
                    print(f"| {name} | {measure_case(page, mode, is_recording)} |", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
