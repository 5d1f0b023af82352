"""The studio's page in a real browser, on rendered objects."""

import re
from copy import copy
from itertools import count
from time import time

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

from viewtrace.datasets.webcam import write_camera_file

MARKUP = "<img src=x onerror=alert(1)> a/b"
PHONE_VIEWPORT = {"width": 320, "height": 568}


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)
    return path


def intercept_model(studio, labels):
    """Make the page list `labels`. Returns a function that sets the recognitions in every response."""
    state = studio.page.request.get(f"{studio.url}api/model").json()
    state["objects"] = [state["objects"][0] | {"label": label} for label in labels]
    response = {"revision": state["revision"], "found": [], "why": None}
    studio.page.route("**/api/model?", lambda route: route.fulfill(json=state))
    studio.page.route(re.compile("/api/(recognize|cameras)"), lambda route: route.fulfill(json=response))

    def set_candidates(*candidate_labels):
        candidates = [{"label": each, "confidence": 0.9 / (1 + i)} for i, each in enumerate(candidate_labels)]
        response["found"] = [candidates[0] | {"box": [9, 9, 99, 99], "candidates": candidates}]
        response["why"] = {"hypotheses": candidates, "evidence": [[1]], "corners": [[0, 0], [9, 0], [0, 9]]}

    return set_candidates


def is_unobscured(locator):
    """Whether the element is inside the viewport, and on top at its centre."""
    return locator.evaluate(
        """(element) => {
            const { x, y, width, height, right, bottom } = element.getBoundingClientRect();
            const isInside = x >= 0 && y >= 0 && right <= innerWidth && bottom <= innerHeight;
            return isInside && element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )


@pytest.fixture
def toy_path(tmp_path, render_frames):
    return save_image(tmp_path / "toy.png", render_frames("toy")[0])


@pytest.fixture
def scene_path(tmp_path, render_frames):
    """A 1280×960 image: the tin and the beetle above, the toy at the bottom right."""
    tin, beetle, toy = (render_frames(name)[0] for name in ("tin", "beetle", "toy"))
    wall = tin[:, :1].repeat(320, axis=1)
    scene = np.vstack([np.hstack([tin, beetle]), np.hstack([wall, toy])[::-1]])
    return save_image(tmp_path / "scene.jpg", scene.repeat(2, axis=0).repeat(2, axis=1))


# Cameras and recordings


def test_recording_shows_the_object_and_is_saved(blank_studio, camera_path, render_frames):
    """This test alone uses the browser's own `getUserMedia`."""
    studio, page = blank_studio, blank_studio.page
    write_camera_file(camera_path, render_frames("toy"), repeat=6)
    page.goto(studio.url)
    studio.expect_result("unknown")
    studio.enter_label("toy")
    page.locator("#record").hover()
    page.mouse.down()
    studio.expect_text("#inset-caption", "Taken for the object")
    expect(page.locator("#inset-image")).to_be_visible()
    expect(page.locator("#views img").first).to_be_visible()
    page.mouse.up()
    studio.expect_text("#training-hint", "Learned")
    studio.expect_labels("beetle", "tin", "toy")
    studio.expect_result("toy")
    studio.click_button("Undo")
    studio.expect_result("unknown")


def test_recording_of_an_empty_wall_teaches_nothing(studio, render_frames):
    page = studio.page
    noise = np.random.default_rng(0).normal(0, 3, (3, 240, 320, 3))
    studio.open_camera((render_frames("tin")[0][:, :1] + noise).astype(np.uint8))
    studio.enter_label("mug")
    page.locator("#record").dblclick()
    studio.expect_text("#training-hint", "too short")

    page.locator("#record").hover()
    page.mouse.down()
    studio.expect_text("#inset-caption", "No object found")
    page.mouse.up()
    studio.expect_text("#training-results", "no object was found")
    studio.expect_labels("beetle", "tin")
    studio.click_button("Discard")
    expect(page.locator("#training-results")).to_be_hidden()


def test_recording_warns_before_reload_and_escape_cancels_it(studio, render_frames):
    page = studio.page
    studio.open_camera(render_frames("toy"))
    studio.enter_label("toy")
    page.locator("#record").hover()
    page.mouse.down()
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as dialog:
        page.evaluate("setTimeout(() => location.reload())")
    assert dialog.value.type == "beforeunload"
    studio.expect_text("#inset-caption", "Taken for the object")
    page.keyboard.press("Escape")
    page.mouse.up()
    studio.expect_text("#training-hint", "Cancelled")
    studio.expect_labels("beetle", "tin")


def test_camera_can_be_switched_and_unplugged_while_recording(studio, render_frames):
    page = studio.page
    studio.open_camera(render_frames("tin"))
    studio.expect_result("tin")
    studio.connect_camera("usb", render_frames("toy"))
    page.get_by_label("Camera", exact=True).select_option("usb")
    studio.expect_result("unknown")
    assert page.evaluate("getTrackState('front')") == "ended"

    studio.enter_label("toy")
    page.locator("#record").hover()
    page.mouse.down()
    studio.expect_text("#training-hint", "new view")
    page.evaluate("unplugCamera('usb')")
    page.mouse.up()
    studio.expect_text("#no-source-reason", "The camera was disconnected")
    studio.expect_labels("beetle", "tin", "toy")
    studio.click_button("Use the camera")
    studio.expect_result("tin")


def test_every_object_has_counts_and_track_ids(studio, render_frames):
    page = studio.page
    page.evaluate(
        """() => {
            const captions = document.body.appendChild(document.createElement("output"));
            CanvasRenderingContext2D.prototype.fillText = (text) => captions.append(text);
        }"""
    )
    studio.open_camera([np.hstack([render_frames(name)[0] for name in ("tin", "beetle", "tin")])])
    page.get_by_label("Every object").check()
    studio.expect_result("3 objects")
    studio.expect_text("#result-detail", re.compile("1 × .beetle., 2 × .tin."))
    for track_id in (1, 2, 3):
        studio.expect_text("output", f"#{track_id}")


# Files


def test_dropped_directories_teach_one_object_each(studio, tmp_path, render_frames):
    for name in ("toy", "parts/part 10", "parts/part 9"):
        for index, frame in enumerate(render_frames("toy")[:2]):
            save_image(tmp_path / name / f"{index}.jpg", frame)
        (tmp_path / name / "0.AAE").write_text("<plist/>")
    studio.drop_paths(tmp_path / "toy")
    studio.expect_labels("beetle", "tin", "toy")
    studio.enter_label("leftover")
    studio.drop_paths(tmp_path / "parts")
    studio.click_button("2 objects, named after the directories")
    studio.expect_labels("beetle", "part 9", "part 10", "tin", "toy")
    assert [clip.source for clip in studio.load_model().list_clips("toy")] == ["toy"]
    studio.enter_label("")
    studio.choose_files("Teach from a directory", tmp_path / "toy")
    studio.expect_text("#training-hint", "already knows “toy”")


def test_each_video_gets_a_result(studio, tmp_path, render_frames, write_video):
    video = write_video(tmp_path / "video.mp4", render_frames("toy")[:2]).read_bytes()
    contents = {"a.MOV": video, "b.MOV": b"damaged", "c.MOV": video, "c.AAE": b"<plist/>"}
    # The MIME type says nothing, as with .MOV on some systems.
    files = [{"name": name, "mimeType": "x/unknown", "buffer": each} for name, each in contents.items()]
    studio.choose_files("Teach from files", files)
    studio.expect_text("#training-hint", "Learned 2 of 3 clips")
    studio.expect_text("#training-results li", ["of “a”", "b.MOVthe file is damaged", "of “c”"])
    studio.expect_labels("a", "beetle", "c", "tin")


def test_box_applies_to_the_same_photo_taught_from_files(studio, scene_path, render_frames):
    studio.page.set_viewport_size({"width": 800, "height": 1700})  # The stage has the image's proportions.
    studio.open_file(scene_path)
    studio.drag_box(0.6, 0.54, 0.9, 0.96)
    studio.choose_files("Teach from files", scene_path)
    expect(studio.page.locator("dialog input")).to_have_value("scene")
    studio.submit_dialog("toy")
    studio.expect_labels("beetle", "tin", "toy")
    assert studio.load_model().recognize([render_frames("toy")[0][::-1]])[0].label == "toy"


def test_video_can_be_scrubbed_and_a_box_belongs_to_its_frame(studio, tmp_path, render_frames, write_video):
    page = studio.page
    frames = [render_frames(name)[0] for name in ("tin", "toy", "toy")]
    path = write_video(tmp_path / "clip.mp4", frames, pixels="yuv420p", times=[0, 1000, 2000])
    studio.open_file(path)
    studio.drag_box(0.3, 0.1, 0.7, 0.9)
    expect(studio.get_button("Play")).to_be_visible()
    expect(studio.get_button("Clear the box")).to_be_visible()
    page.get_by_label("Position in the video").fill("0.4")
    expect(studio.get_button("Clear the box")).to_be_hidden()
    studio.expect_result("tin")
    page.get_by_label("Position in the video").fill("1.4")
    studio.expect_result("unknown")

    studio.drag_box(0.3, 0.1, 0.7, 0.9)
    studio.enter_label("toy")
    studio.choose_files("Teach from files", path)
    studio.expect_result("toy")
    assert studio.load_model().recognize(frames[:1])[0].label == "tin"

    # A recording starts at the paused frame, and ends before the video loops back to the tin.
    studio.click_button("Undo")
    studio.expect_result("unknown")
    studio.drag_box(0.3, 0.1, 0.7, 0.9)
    studio.enter_label("toy")
    studio.get_button("Hold to teach from here").hover()
    page.mouse.down()
    studio.expect_text("#training-hint", "Learned")
    page.mouse.up()
    assert [result.label for result in studio.load_model().recognize(frames[:2])] == ["tin", "toy"]


def test_server_decodes_what_the_browser_cannot(studio, tmp_path, render_frames, write_video):
    pillow_heif.from_pillow(Image.fromarray(render_frames("tin")[0])).save(tmp_path / "tin.heic")
    studio.open_file(tmp_path / "tin.heic")
    studio.expect_result("tin")
    studio.open_file(write_video(tmp_path / "beetle.mov", render_frames("beetle"), "libx265", "yuv420p"))
    studio.expect_result("beetle")
    (tmp_path / "notes.mp4").write_text("not a video")
    studio.choose_files("Try a file", tmp_path / "notes.mp4")
    studio.expect_text("#no-source-reason", "notes.mp4: the file is damaged")


# Corrections and labels


def test_correction_among_several_objects_asks_which_is_meant(studio, scene_path):
    studio.open_file(scene_path)
    studio.page.get_by_label("Every object").check()
    studio.expect_result("2 objects")
    studio.click_button("It is tin")
    studio.click_button("Another one: drag a box around it")
    studio.expect_text("#notification", "Drag a box")
    assert len(studio.load_model().list_clips()) == 2

    studio.click_button("Something new…")
    studio.click_button("not recognised")
    studio.submit_dialog("toy")
    studio.expect_text("#result-detail", re.compile("1 × .beetle., 1 × .tin., 1 × .toy."))


def test_later_correction_replaces_the_earlier(studio, toy_path):
    studio.open_file(toy_path)
    studio.expect_result("unknown")
    for label in ("tin", "beetle"):
        studio.click_button(f"It is {label}")
        studio.expect_result(label)
    studio.expect_text("#notification", "replaces your correction to “tin”")
    assert len(studio.load_model().list_clips("tin")) == 1


def test_similar_label_is_queried_and_unknown_is_refused(studio, toy_path):
    studio.open_file(toy_path)
    studio.enter_label("Unknown")
    studio.click_button("Teach this picture")
    studio.expect_text("#training-hint", "Choose another name")
    studio.enter_label("Tin")
    studio.click_button("Teach this picture")
    studio.click_button("Yes, it is “tin”")
    studio.expect_result("tin")
    studio.expect_labels("beetle", "tin")


# The object list and the object page


def test_object_page_edits_views_clips_and_objects(blank_studio, small_model, render_frames):
    studio, page = blank_studio, blank_studio.page
    copy(small_model).partial_fit(render_frames("tin")[:1], ["can"]).save(studio.path)
    studio.open_page()
    studio.click_button("tin")
    studio.expect_text("#object-summary", "3 views in 1 clip")
    studio.click_button("Remove view 3 of tin")
    expect(page.locator("#clips img")).to_have_count(2)
    studio.click_button("Merge into can")
    studio.expect_text("#object-name", "can")
    studio.expect_labels("beetle", "can")

    studio.click_button("Move tin")
    studio.submit_dialog(MARKUP)
    studio.expect_labels(MARKUP, "beetle", "can")
    studio.click_button("Add views")
    expect(page.locator("#name")).to_have_value("can")
    studio.click_button("Remove can")
    studio.expect_labels(MARKUP, "beetle")

    studio.click_button(MARKUP)
    studio.click_button("Rename")
    studio.submit_dialog("beetle")
    studio.click_button(f"Merge “{MARKUP}” into it")
    studio.expect_labels("beetle")
    studio.click_button("Forget")
    studio.expect_text("#no-objects", "None yet")


def test_hundreds_of_objects_on_a_narrow_screen(blank_studio, toy_path):
    studio, page = blank_studio, blank_studio.page
    labels = [f"Stainless hex flange bolt M{number}" for number in range(300)]
    intercept_model(studio, sorted(labels))(labels[250], labels[7], labels[120])
    page.set_viewport_size(PHONE_VIEWPORT)
    studio.open_page()
    studio.open_file(toy_path)
    studio.expect_text("#corrections bdi", [labels[250], labels[7], labels[120], labels[0]])
    assert page.locator("#object-list bdi").all_text_contents() == labels
    assert page.evaluate("scrollY") == 0
    assert is_unobscured(studio.get_button("Something new…"))
    assert page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('bdi')]"
        ".every((element) => element.scrollWidth <= element.clientWidth)"
    )

    page.locator("#corrections button").last.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    assert is_unobscured(page.locator("#stage"))
    assert is_unobscured(page.locator("#undo"))
    page.get_by_label("Find the right name").fill("m299")
    expect(page.locator("#corrections bdi")).to_have_text([labels[299]])

    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    assert is_unobscured(page.locator("#object-list .detected"))
    page.get_by_label("Search the objects").fill("M29 bolt")
    expect(page.locator("#object-list bdi")).to_have_text([labels[29], *labels[290:]])


def test_hypotheses_have_distinct_colours(blank_studio, toy_path):
    studio, labels = blank_studio, list(map(str, range(100, 180)))
    set_candidates = intercept_model(studio, labels)
    studio.open_page()
    studio.page.get_by_label("Why").check()
    for hypotheses in (labels[:40:8], labels[24:64:8], labels[:80:16]):
        set_candidates(*hypotheses)
        studio.open_file(toy_path)
        expect(studio.page.locator("#hypotheses bdi")).to_have_text(hypotheses)
        styles = studio.page.locator("#hypotheses li").evaluate_all(
            "(rows) => rows.map((row) => row.style.cssText)"
        )
        assert len(set(styles)) == 5


# Status


def test_status_messages_follow_the_latest_change(studio, toy_path):
    page = studio.page
    studio.open_file(toy_path)
    studio.enter_label("toy")
    studio.path.chmod(0o444)
    studio.click_button("Teach this picture")
    studio.expect_text("#training-results", "read-only")
    studio.path.chmod(0o644)
    studio.click_button("Try again")
    studio.expect_text("#training-hint", "undo")
    expect(page.locator("#training-results")).to_be_hidden()
    studio.click_button("tin")
    studio.path.chmod(0o444)
    studio.click_button("Forget")
    studio.expect_text("#notification", "read-only")
    expect(page.locator("#save-status")).to_have_text("Not saved")
    studio.path.chmod(0o644)
    studio.click_button("Forget")
    studio.expect_text("#notification", "Forgot “tin”")
    expect(page.locator("#save-status")).to_have_text("Saved")
    expect(page.locator("#training-hint")).not_to_contain_text("undo")


def test_damaged_model_is_reported_until_it_is_restored(blank_studio, small_model):
    studio = blank_studio
    studio.path.write_bytes(b"damaged")
    studio.open_page()
    studio.expect_text("#banner", "objects.viewtrace")
    studio.expect_text("#no-objects", "could not be loaded")
    studio.expect_text("#save-status", "Unavailable")
    studio.path.unlink()
    small_model.save(studio.path)
    studio.expect_labels("beetle", "tin")
    expect(studio.page.locator("#banner")).to_be_hidden()


# Touch and keyboard


def test_tall_box_can_be_dragged_by_touch(studio, toy_path):
    page = studio.page
    page.set_viewport_size(PHONE_VIEWPORT)
    studio.open_file(toy_path)
    studio.expect_result("unknown")
    session = page.context.new_cdp_session(page)
    points = [[studio.get_stage_point(0.65 - 0.06 * step, 0.9 - 0.16 * step)] for step in range(6)]
    kinds = ["touchStart", *["touchMove"] * 5, "touchEnd"]
    # Timestamps a second apart prevent a fling, after which Chromium would suppress the next tap.
    for kind, touch_points, timestamp in zip(kinds, [*points, []], count(time() - 10), strict=False):
        event = {"type": kind, "touchPoints": touch_points, "timestamp": timestamp}
        session.send("Input.dispatchTouchEvent", event)
    with page.expect_request("**/api/corrections?*") as request:
        studio.get_button("It is tin").tap()
    left, top, right, bottom = map(int, re.search("box=([^&]*)", request.value.url)[1].split("%2C"))
    assert bottom - top > 180 > right - left
    studio.expect_result("tin")


def test_keyboard_alone_teaches_edits_and_undoes(studio, render_frames):
    page, keyboard = studio.page, studio.page.keyboard

    def move_focus(locator, key="Tab"):
        element = locator.element_handle()
        for _ in range(30):
            if element.evaluate("(element) => element === document.activeElement"):
                return
            keyboard.press(key)
        pytest.fail(f"{key} does not reach {locator}")

    studio.connect_camera("front", render_frames("toy")[:1])
    move_focus(studio.get_button("Use the camera"))
    keyboard.press("Enter")
    studio.expect_result("unknown")
    move_focus(page.locator("#overlay"), "Shift+Tab")
    for key in ("ArrowUp", "ArrowUp", "Shift+ArrowDown", "Shift+ArrowDown"):
        keyboard.press(key)
    move_focus(page.locator("#name"))
    keyboard.type("toy\n")
    with page.expect_request(re.compile("previews.*box=80%2C50%2C240%2C190")):
        keyboard.down("Space")
    keyboard.up("Space")
    studio.expect_labels("beetle", "tin", "toy")

    move_focus(studio.get_button("toy"))
    keyboard.press("Enter")
    move_focus(studio.get_button("Merge…"))
    keyboard.press("Enter")
    keyboard.type("tin\n")
    studio.expect_labels("beetle", "tin")
    expect(page.locator("#object-name")).to_be_focused()
    keyboard.press("Escape")
    expect(studio.get_button("tin")).to_be_focused()

    move_focus(page.locator("#undo"), "Shift+Tab")
    for change in ("Merge", "Teach"):
        keyboard.press("Enter")
        studio.expect_text("#notification", f"Undone: {change}")
    assert len(studio.load_model().list_clips()) == 2


# Several objects at once


def test_groups_of_a_dropped_video_are_named_and_taught(studio, discovery_frames, write_video, tmp_path):
    page = studio.page
    page.set_viewport_size(PHONE_VIEWPORT)
    studio.click_button("Teach several at once")
    studio.drop_paths(write_video(tmp_path / "a.mp4", discovery_frames, times=range(0, 6500, 500)))
    expect(page.get_by_label("Name of group 1")).to_be_focused()
    assert is_unobscured(page.locator("#groups img").first)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    page.keyboard.type(MARKUP.upper())
    page.keyboard.press("Enter")

    page.route("**/api/discovery/objects?", lambda route: route.abort(), times=1)
    page.keyboard.press("Enter")
    studio.click_button(f"Yes, it is “{MARKUP}”")
    studio.expect_text("#discovery-hint", "not answering")
    page.get_by_label("Name of group 2").clear()
    studio.click_button("Teach 1 object")
    studio.expect_text("#discovery-hint", MARKUP)
    studio.expect_labels(MARKUP, "beetle", "tin")
    assert len(studio.load_model().list_clips(MARKUP)) == 2
    studio.expect_text("#groups h3", ["Group 2"])
    studio.click_button("Done")
    expect(studio.get_button("Record")).to_be_focused()


def test_recording_of_several_objects_survives_an_error(studio, render_frames):
    page = studio.page
    studio.open_camera(render_frames("toy")[:1])
    studio.click_button("Teach several at once")
    page.route("**/api/discovery/groups?*", lambda route: route.abort(), times=1)
    page.evaluate(
        """() => {
            window.fileCount = 0;
            window.File = new Proxy(File, { construct: (type, args) => (fileCount++, new type(...args)) });
        }"""
    )
    studio.click_button("Record")
    page.wait_for_function("() => fileCount >= 8")
    studio.click_button("Finish")
    studio.expect_text("#discovery-hint", "not answering")
    studio.click_button("Discard")
    studio.click_button("Cancel")
    studio.click_button("‹ Teach one object")
    studio.click_button("Name the groups")
    studio.click_button("Try again")
    page.get_by_label("Name of group 1").fill("toy")
    studio.click_button("Teach 1 object")
    studio.expect_labels("beetle", "tin", "toy")
    studio.expect_result("toy")
