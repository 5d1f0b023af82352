"""`viewtrace serve`"""

from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from viewtrace.cli.arguments import Jobs, ModelFile
from viewtrace.cli.terminal import print_message, print_warning
from viewtrace.runtime.errors import create_missing_extra_error
from viewtrace.runtime.library_threads import limit_blas_threads, limit_opencv_threads
from viewtrace.runtime.parallel import get_thread_count
from viewtrace.server.listener import LOOPBACK_HOST, format_url, open_listener
lazy from viewtrace.server.access import is_loopback, read_token
lazy from viewtrace.server.app import run_app
lazy from viewtrace.server.polling_watcher import PollingWatcher
lazy from viewtrace.server.request_queue import RequestQueue
lazy from viewtrace.server.service import create_service_app


def serve(
    model_file: ModelFile,
    host: Annotated[
        str, typer.Option(metavar="H", help="The address to listen on. Any but loopback needs --token-file.")
    ] = LOOPBACK_HOST,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 8418,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Require the bearer token that this file contains.")
    ] = None,
    queue_size: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many requests may wait. Further ones get status 503.")
    ] = 64,
    jobs: Jobs = None,
) -> None:
    """Serve read-only recognition over HTTP. Reloads MODEL when it changes."""
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise create_missing_extra_error("The server", "server")
    token = read_token(token_file) if token_file else None
    if not is_loopback(host):
        if not token:
            raise typer.BadParameter(
                f"{host!r} is not a loopback address, so --token-file is required.", param_hint="--host"
            )
        print_warning("HTTP does not encrypt the token or the images. Outside a trusted network, add TLS.")
    with open_listener(port, host) as listener, suppress(KeyboardInterrupt):
        watcher = PollingWatcher(model_file, print_message)
        app = create_service_app(watcher, RequestQueue(get_thread_count(jobs), queue_size), token, host)
        print(url := format_url(listener), flush=True)
        print_message(f"Serving {model_file}. {url}docs describes the routes. Ctrl-C stops the server.")
        # Otherwise the libraries' thread pools would be resized whenever the server becomes idle or busy.
        with watcher.poll_in_background(), limit_blas_threads(), limit_opencv_threads():
            run_app(app, listener)
