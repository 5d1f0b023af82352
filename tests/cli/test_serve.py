"""`viewtrace serve`, with a real server on loopback."""

import signal
import subprocess
import sys

import httpx2
import pytest
from PIL import Image
from typer.testing import CliRunner

import viewtrace
from viewtrace.cli import app
from viewtrace.runtime.errors import InputError

TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    (tmp_path / "token").write_text(f"{TOKEN}\n")


def test_server_checks_the_token_reloads_the_model_and_stops_on_interrupt(tmp_path, turning):
    Image.fromarray(image := turning[0][0][0]).save(image_path := tmp_path / "cup.png")
    (model := viewtrace.Recognizer(features="learned").fit([image], ["cup"])).save("a.viewtrace")
    command = [sys.executable, "-m", "viewtrace", "serve", "a.viewtrace", "--port=0", "--token-file=token"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:

                def recognize_label():
                    response = client.post("v1/recognize", content=image_path.read_bytes())
                    return response.json()["found"][0]["best_label"]

                assert client.get("v1/model").status_code == 401
                client.headers["Authorization"] = f"Bearer {TOKEN}"
                assert recognize_label() == "cup"
                model.rename("cup", "mug").save("a.viewtrace")
                assert "Reloaded" in next(line for line in server.stderr if line.startswith(("Rel", "warn")))
                assert recognize_label() == "mug"
            server.send_signal(signal.SIGINT)
            assert (server.wait(60), server.stderr.read()) == (0, "")
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("options", "expected_status", "expected_message"),
    [
        ("--host 0.0.0.0", 2, "--token-file is required"),
        ("--host=", 2, "--token-file is required"),
        ("--host 0.0.0.0 --token-file absent", 1, "absent: No such file"),
        ("--host 0.0.0.0 --token-file token", 1, "would listen on 0.0.0.0"),
        ("", 1, "would listen on 127.0.0.1"),
    ],
)
def test_other_hosts_than_loopback_need_a_token(monkeypatch, options, expected_status, expected_message):
    def raise_instead_of_listening(_, host):
        raise InputError(f"would listen on {host}")

    monkeypatch.setattr(sys.modules["viewtrace.cli.serve"], "open_listener", raise_instead_of_listening)
    result = CliRunner().invoke(app, ["serve", "a.viewtrace", *options.split()])
    assert result.exit_code == expected_status and expected_message in result.stderr


def test_damaged_model_is_reported_before_serving():
    result = CliRunner().invoke(app, ["serve", "token", "--port=0"])
    assert (result.exit_code, result.stdout) == (1, "")
    assert "token: not a viewtrace model" in result.stderr


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "server extra" in CliRunner().invoke(app, ["serve", "a.viewtrace"]).stderr
