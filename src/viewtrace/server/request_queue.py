"""A bounded queue in front of a fixed number of inference threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from fastapi import HTTPException, Request

from viewtrace.runtime.parallel import call_with_threads
from viewtrace.server.uploads import read_frame_body

BODY_TIMEOUT_SECONDS = 30  # so that a stalled upload releases its slot
RETRY_AFTER_SECONDS = 1


class RequestQueue:
    """Runs `thread_count` single-threaded calls concurrently, while up to `queue_size` more wait."""

    def __init__(self, thread_count: int, queue_size: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count, "inference")
        self._free_slot_count = thread_count + queue_size  # Only the event loop accesses it.

    async def process_body[R](self, request: Request, function: Callable[[bytes], R]) -> R:
        """Return `function(body)`. The slot is reserved before the body is read, which bounds memory."""
        if not self._free_slot_count:
            raise HTTPException(503, "The request queue is full.", {"Retry-After": str(RETRY_AFTER_SECONDS)})
        self._free_slot_count -= 1
        try:
            body = await _read_body_with_timeout(request)
            return await asyncio.wrap_future(self._executor.submit(call_with_threads, 1, function, body))
        finally:
            self._free_slot_count += 1


async def _read_body_with_timeout(request: Request) -> bytes:
    try:
        return await asyncio.wait_for(read_frame_body(request), BODY_TIMEOUT_SECONDS)
    except TimeoutError:
        message = f"The request body did not arrive within {BODY_TIMEOUT_SECONDS} seconds."
        raise HTTPException(408, message, {"Connection": "close"}) from None
