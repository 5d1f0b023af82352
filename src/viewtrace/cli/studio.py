"""`viewtrace studio`"""

from contextlib import suppress
from importlib.util import find_spec
from threading import Thread
from typing import Annotated
lazy import webbrowser

import typer

from viewtrace.cli.arguments import Features, Jobs, ModelFile
from viewtrace.cli.terminal import print_message
from viewtrace.runtime.errors import create_missing_extra_error
lazy from viewtrace.server.app import run_app
lazy from viewtrace.server.listener import format_url, open_listener
lazy from viewtrace.server.uploads import remove_stale_uploads
lazy from viewtrace.server.warmup import warm_up_kernels
lazy from viewtrace.studio.app import create_studio_app
lazy from viewtrace.studio.workspace import Workspace


def studio(
    model_file: ModelFile,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="By default 8417, or a free one if that is in use."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    features: Features = "mobilenetv3",
    jobs: Jobs = None,
) -> None:
    """Teach and recognise live in a browser. Creates MODEL if there is none."""
    if not all(map(find_spec, ("fastapi", "python_multipart", "uvicorn"))):
        raise create_missing_extra_error("The studio", "studio")
    with open_listener(port) as listener, suppress(KeyboardInterrupt):
        workspace = Workspace(model_file, jobs, features)
        remove_stale_uploads()
        warm_up_kernels(workspace.model)
        url = format_url(listener)
        print(url, flush=True)
        print_message(
            f"The studio is open at this address. Every change is saved to {model_file}. Ctrl-C stops it."
        )
        if not no_browser:
            # `webbrowser.open` blocks until a text-mode browser exits, which would deadlock.
            Thread(target=webbrowser.open, args=[url], daemon=True).start()
        run_app(create_studio_app(workspace), listener)
