"""joblib backends that run `joblib.Parallel` on local threads or on a Dask cluster."""

import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from io import BytesIO
from multiprocessing.pool import ThreadPool
from threading import Lock
from typing import Any

from joblib import ParallelBackendBase, parallel_config
lazy import cloudpickle
lazy from distributed import Client, Future, KilledWorker
lazy from distributed.client import FutureCancelledError

from viewtrace.backbones.hub import HubFile, download_override
from viewtrace.runtime.errors import InputError, create_missing_extra_error, prefix_errors
from viewtrace.runtime.parallel import call_with_threads, get_thread_count, limit_threads
lazy from viewtrace.experiments import store

_TIMEOUT_SECONDS = 5  # for connecting to the scheduler, and again for its first worker
_active_client: ContextVar[Any] = ContextVar("active_client", default=None)


@contextmanager
def running_on(scheduler: str | None, n_jobs: int | None = None) -> Iterator[None]:
    """Make `joblib.Parallel()` use all workers of the Dask `scheduler`, or `n_jobs` threads if it is None.

    Concurrent calls get one thread each, regardless of their estimators' `n_jobs`.
    """
    if scheduler is None:
        thread_count = get_thread_count(n_jobs)
        with (
            _active_client.set(None),
            limit_threads(n_jobs),
            ThreadPool(thread_count) as pool,  # Its daemon threads do not delay exit after Ctrl-C.
            parallel_config(backend=_ThreadBackend(pool), n_jobs=thread_count),
        ):
            yield
        return
    if not find_spec("distributed"):
        raise create_missing_extra_error("A scheduler", "cluster")
    name = f"scheduler {scheduler}"
    with prefix_errors(name, ValueError):
        client = Client(scheduler, timeout=_TIMEOUT_SECONDS, set_as_default=False)
    with client, _active_client.set(client):
        with prefix_errors(name, ImportError):
            client.wait_for_workers(1, timeout=_TIMEOUT_SECONDS)
            _check_versions(client)
        try:
            with closing(_DaskBackend(client)) as backend, parallel_config(backend=backend, n_jobs=-1):
                yield
        except KilledWorker as error:
            raise InputError(f"{name}: every worker that tried one task died; see their logs") from error
        except FutureCancelledError as error:
            raise InputError(f"{name}: the task was cancelled ({error.reason})") from error


def shared[T](value: T) -> T:
    """Return a reference to `value` for `joblib.delayed` calls. Each worker receives `value` only once."""
    client = _active_client.get()
    return value if client is None else _submit_value(client, value)


def _submit_value(client: Client, value: Any) -> Any:
    # A task, not scattered data: the scheduler can recompute it when the worker that held it dies.
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Dask advises scattering.
        return client.submit(pickle.loads, cloudpickle.dumps(value), pure=False)


def _check_versions(client: Client) -> None:
    """Results from other source code would be cached under the local source digest."""
    compute_digest = store.compute_source_digest
    digests = {"the scheduler": client.run_on_scheduler(compute_digest), **client.run(compute_digest)}
    if mismatches := [host for host, digest in digests.items() if digest != compute_digest()]:
        raise InputError(f"{mismatches[0]} has another version of viewtrace than this machine")


class _ThreadBackend(ParallelBackendBase):
    supports_retrieve_callback = supports_sharedmem = uses_threads = True

    def __init__(self, pool: ThreadPool) -> None:
        super().__init__()
        self.pool = pool

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return get_thread_count(n_jobs)

    def submit(self, func: Callable, callback: Callable[[Any], None]) -> Any:
        return self.pool.apply_async(call_with_threads, (1, func), callback=callback, error_callback=callback)

    def retrieve_result_callback(self, result: Any) -> list[Any]:
        if isinstance(result, Exception):
            raise result
        return result


class _DaskBackend(ParallelBackendBase):
    """Replaces joblib's "dask" backend, whose scattered arguments are lost when a worker dies.

    Workers never contact the model hub. A batch that needs a file which its worker lacks is aborted, and
    resubmitted with this process's copy. Later batches get that copy from the start.
    """

    supports_retrieve_callback = True

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.client = client
        self._hub_contents: dict[str, Future] = {}  # by SHA-256
        self._callback_lock, self._is_closed = Lock(), False

    def close(self) -> None:
        """Wait for a running callback: `Future.result` never returns if the client closes during it."""
        with self._callback_lock:
            self._is_closed = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return max(2, sum(self.client.nthreads().values()))  # With 1, joblib would run the calls locally.

    def submit(self, func: Callable, callback: Callable[[Any], None]) -> Any:
        futures: dict[str, Future] = {}

        def extract_future(value: Any) -> str | None:
            """Dask resolves only the futures among a task's arguments, not those inside `func`."""
            if not isinstance(value, Future):
                return None
            futures[reference := f"reference to {value.key}"] = value
            return reference

        pickler = cloudpickle.Pickler(buffer := BytesIO())
        pickler.persistent_id = extract_future
        pickler.dump(func)
        return self._submit_batch(buffer.getvalue(), futures, callback)

    def retrieve_result_callback(self, outcome: Future | Exception) -> list[Any]:
        if isinstance(outcome, Exception):
            raise outcome
        return outcome.result()

    def _submit_batch(
        self, payload: bytes, futures: dict[str, Future], callback: Callable[[Any], None]
    ) -> Any:
        def handle_completion(future: Future) -> None:
            with self._callback_lock:
                if self._is_closed:
                    callback(RuntimeError("The `running_on` block exited before this call finished."))
                elif future.type is HubFile:
                    resubmit_with_file(future)
                else:
                    callback(future)

        def resubmit_with_file(future: Future) -> None:
            try:
                if (file := future.result()).sha256 not in self._hub_contents:
                    self._hub_contents[file.sha256] = _submit_value(self.client, file.read())
                self._submit_batch(payload, futures, callback)
            except Exception as error:  # Dask would only log it, and joblib would block forever.
                callback(error)

        future = self.client.submit(_run_batch, payload, futures, self._hub_contents.copy(), pure=False)
        future.add_done_callback(handle_completion)
        return future


class _MissingHubFile(BaseException):
    """Not an `Exception`, so that it passes through a task's error handling, such as scikit-learn's."""


def _run_batch(
    payload: bytes, shared_values: dict[str, Any], hub_contents: dict[str, bytes]
) -> list[Any] | HubFile:
    """Return the batch's results, or the file that it needs and `hub_contents` lacks."""

    def get_content(file: HubFile) -> bytes:
        if file.sha256 not in hub_contents:
            raise _MissingHubFile(file)
        return hub_contents[file.sha256]

    unpickler = pickle.Unpickler(BytesIO(payload))
    unpickler.persistent_load = shared_values.__getitem__  # type: ignore[method-assign, assignment]
    try:
        with download_override.set(get_content):
            return call_with_threads(1, unpickler.load())
    except _MissingHubFile as error:
        return error.args[0]
