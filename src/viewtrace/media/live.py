"""Frame dropping, with which a slow consumer stays current with a live source."""

import threading
from collections.abc import Callable, Generator, Iterable


def iterate_latest[T](
    source: Iterable[T], may_drop: Callable[[T], bool] = lambda _: True, done: threading.Event | None = None
) -> Generator[T]:
    """Read `source` on a thread at its own pace, and yield only the newest item each time.

    The thread blocks rather than drop an item for which `may_drop` is false. `done` is set when the
    iteration ends, so that a `source` that sleeps can wait on it.
    """
    latest: list[T] = []
    errors: list[Exception] = []
    changed, stopped = threading.Condition(), done or threading.Event()

    def stop_iteration() -> None:
        with changed:
            stopped.set()
            changed.notify()

    def read_source() -> None:
        try:
            for item in source:
                with changed:
                    changed.wait_for(lambda: all(map(may_drop, latest)) or stopped.is_set())
                    latest[:] = [item]
                    changed.notify()
                if stopped.is_set():
                    break
        except Exception as error:
            errors.append(error)
        finally:
            getattr(source, "close", lambda: None)()
            stop_iteration()

    reader = threading.Thread(target=read_source, daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: latest or stopped.is_set())
                if not latest:
                    break
                item = latest.pop()
                changed.notify()
            yield item
    finally:
        stop_iteration()
        reader.join(timeout=2)  # An unplugged camera may never deliver the frame that it waits for.
    if errors:
        raise errors[0]
