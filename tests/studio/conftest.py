"""One `viewtrace studio` subprocess and one browser, with a new page and model for each test."""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import viewtrace
from viewtrace.datasets.webcam import render_presentation
from viewtrace.studio.schemas import encode_data_url

SEEDS = {"tin": 10, "beetle": 1, "toy": 15}  # rendered objects; the toy is not in the model

expect.set_options(timeout=30_000)  # Only a failure waits this long.


class StudioDriver:
    def __init__(self, page, url, path):
        self.page, self.url, self.path = page, url, path

    def open_page(self):
        self.page.add_init_script(path=Path(__file__).with_name("fake_cameras.js"))
        self.page.goto(self.url)
        expect(self.page.locator("#no-source-reason")).to_have_text("No camera was found")
        expect(self.page.locator("#save-status")).not_to_be_empty()

    def connect_camera(self, name, frames):
        """For a camera that is already connected, this replaces the frames."""
        self.page.evaluate("(each) => connectCamera(...each)", [name, list(map(encode_data_url, frames))])

    def open_camera(self, frames):
        self.connect_camera("front", frames)
        self.click_button("Use the camera")
        expect(self.page.locator("#video")).to_be_visible()

    def open_file(self, path):
        self.choose_files("Try a file", path)
        expect(self.page.locator("#overlay")).to_be_visible()

    def choose_files(self, button_name, paths):
        with self.page.expect_file_chooser() as chooser:
            self.click_button(button_name)
        chooser.value.set_files(paths)

    def drop_paths(self, *paths):
        """Drop on the Teach side. Unlike a synthetic event, this gives the page directory entries."""
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        event = {"x": 0.75 * self.page.viewport_size["width"], "y": 200, "data": data}
        for kind in ("dragEnter", "dragOver"):
            session.send("Input.dispatchDragEvent", event | {"type": kind})
        expect(self.page.locator("#drop")).to_be_visible()
        for kind in ("dragOver", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", event | {"type": kind})

    def get_stage_point(self, x, y):
        """Viewport coordinates, for fractions of the stage's size."""
        bounds = self.page.locator("#overlay").bounding_box()
        return {"x": bounds["x"] + x * bounds["width"], "y": bounds["y"] + y * bounds["height"]}

    def drag_box(self, left, top, right, bottom):
        self.page.mouse.move(**self.get_stage_point(left, top))
        self.page.mouse.down()
        self.page.mouse.move(**self.get_stage_point(right, bottom))
        self.page.mouse.up()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click_button(self, name):
        self.get_button(name).click()

    def enter_label(self, label):
        self.page.locator("#name").fill(label)

    def submit_dialog(self, text):
        self.page.locator("dialog input").fill(text)
        self.page.keyboard.press("Enter")

    def expect_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def expect_result(self, label):
        expect(self.page.locator("#result-label")).to_have_text(label)

    def expect_labels(self, *labels):
        expect(self.page.locator("#object-list bdi")).to_have_text(list(labels))
        assert set(self.load_model().classes_) == set(labels)

    def load_model(self):
        return viewtrace.load(self.path)


@pytest.fixture(scope="session")
def render_frames():
    """A function that returns three 320×240 frames of an object in `SEEDS`."""
    return cache(
        lambda name: [frame[::2, ::2].copy() for frame in render_presentation(SEEDS[name], (0, 20, 40))]
    )


@pytest.fixture(scope="session")
def small_model(render_frames):
    frames = render_frames("beetle") + render_frames("tin")
    return viewtrace.Recognizer(features="learned").fit(frames, ["beetle"] * 3 + ["tin"] * 3)


@pytest.fixture(scope="module")
def camera_path(tmp_path_factory):
    """The video that Chromium opens as its camera on each page load."""
    return tmp_path_factory.mktemp("camera") / "camera.y4m"


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive these tests.
def browser(camera_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    flags = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={camera_path}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags, channel="chromium")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The URL and the model path."""
    directory = tmp_path_factory.mktemp("studio")
    path, log_path = directory / "objects.viewtrace", directory / "stderr.txt"
    options = ["--port", "0", "--no-browser", "--features", "learned"]
    command = [sys.executable, "-m", "viewtrace", "studio", path, *options]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        try:
            url = process.stdout.readline().decode().strip()
            assert url.startswith("http://127.0.0.1:"), log_path.read_text()
            yield url, path
        finally:
            process.kill()
    assert "Traceback" not in log_path.read_text(), log_path.read_text()


@pytest.fixture(scope="module")
def context(browser):
    return browser.new_context(has_touch=True, permissions=["camera"])


@pytest.fixture
def blank_studio(context, server, small_model):
    """A driver whose page has not been loaded yet."""
    url, path = server
    path.unlink()  # The previous test may have left it damaged or read-only.
    small_model.save(path)
    errors, requests = [], []
    with context.new_page() as page:
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield StudioDriver(page, url, path)
    assert not errors
    assert all(re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url) for url in requests)


@pytest.fixture
def studio(blank_studio):
    blank_studio.open_page()
    return blank_studio
