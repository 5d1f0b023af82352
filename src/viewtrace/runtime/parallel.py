"""Threads. Kernels and decoders release the GIL, so Python threads use every core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from threading import Lock
from typing import Any

lazy import joblib

_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)
_END: Any = sentinel("END")


def get_thread_count(n_jobs: int | None) -> int:
    """The thread count for `n_jobs`, within `limit_threads`: None and -1 are all cores, -2 all but one."""
    if n_jobs is None or n_jobs <= 0:
        n_jobs = max(1, _get_core_count() + 1 + (n_jobs or -1))
    return min(n_jobs, _thread_limit.get() or n_jobs)


@cache
def _get_core_count() -> int:
    """Unlike `os.process_cpu_count`, this respects a container's CPU quota."""
    return joblib.cpu_count()


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit the pools that this thread starts within the block, and let decoders use that many threads."""
    token = _thread_limit.set(get_thread_count(n_jobs))
    try:
        yield
    finally:
        _thread_limit.reset(token)


def get_allotted_thread_count() -> int:
    """The limit that `limit_threads` or `thread_map` has set, and otherwise one."""
    return _thread_limit.get() or 1


def call_with_threads[R](thread_count: int, function: Callable[..., R], *arguments: Any) -> R:
    """Call `function` within `limit_threads(threads)`."""
    with limit_threads(thread_count):
        return function(*arguments)


def thread_map[T, R](function: Callable[[T], R], items: Iterable[T], n_jobs: int | None) -> Iterator[R]:
    """`map` on threads, in order, reading only a few items ahead so that memory is bounded.

    The calls share the threads, so pools within them do not multiply.
    """
    thread_count, source = get_thread_count(n_jobs), iter(items)
    rest = _iterate_until_end(lambda: call_with_threads(thread_count, next, source, _END))
    head = list(islice(rest, thread_count))
    if len(head) < 2:
        yield from (call_with_threads(thread_count, function, item) for item in chain(head, rest))
        return
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[R]] = deque()
        for item in chain(head, rest):
            pending.append(pool.submit(call_with_threads, thread_count // len(head), function, item))
            if len(pending) > 4 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def prefetch[T](items: Iterator[T], count: int) -> Iterator[T]:
    """The items, of which another thread keeps up to `count` ready."""
    pool = ThreadPoolExecutor(1)
    try:
        pending = deque(pool.submit(next, items, _END) for _ in range(count))
        for item in _iterate_until_end(lambda: pending.popleft().result()):
            pending.append(pool.submit(next, items, _END))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


class locked_cached_property[T]:
    """`cached_property` with a lock for each instance, so that the value is computed once."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, _: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        attributes, name = vars(instance), self._compute.__name__
        with attributes.setdefault(key := f"{name} lock", Lock()):
            if name not in attributes:
                attributes[name] = self._compute(instance)
            attributes.pop(key, None)
        return attributes[name]


def _iterate_until_end(get_next: Callable[[], Any]) -> Iterator[Any]:
    # Not `iter(take, _END)`, which compares with == and so fails on arrays.
    while (item := get_next()) is not _END:
        yield item
