"""Running jobs on dask.distributed. Runs come back over the network, and only the client writes."""

import asyncio
import contextlib
import itertools
import pickle
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client, Future, Reschedule, Security, get_worker, rpc
from threadpoolctl import threadpool_limits

from sgdcurves import checks, version
from sgdcurves.engines.driver import Job, Logbook, Task
from sgdcurves.errors import InputError
from sgdcurves.models.base import Model
from sgdcurves.models.user_code import SOURCES, Source, run_source
from sgdcurves.progress import Progress
from sgdcurves.sweeps.jobs import Endings, reason_for, run_job

_POLL_SECONDS = 0.25
_QUIET_SECONDS = 1.0  # with no job ending for this long, ask whether there are workers
_MOST_JOBS_SENT = 5000  # at a time; the scheduler holds each one in memory
_LARGE_MODEL_BYTES = 100_000
_IMPORTING = threading.Lock()


@contextlib.contextmanager
def connected(scheduler: Any, timeout: float) -> Iterator[Client]:
    """The user's own client, or one for this address that is closed afterwards."""
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            raise InputError("the Dask client is closed or asynchronous; make a plain new one")
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            "scheduler must be a Dask client, or an address such as tls://127.0.0.1:8786; "
            f"not {checks.shown(scheduler)}"
        )
    credentials = _credentials(scheduler)
    try:
        with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs a loop
            thread.submit(asyncio.run, _greet(scheduler, credentials, timeout)).result()
        client = Client(scheduler, timeout=timeout, set_as_default=False)
    except OSError as error:
        raise InputError(
            f"no Dask scheduler answered at {scheduler} within {timeout:g} s; check the address "
            "and any TLS key, start one with `dask scheduler`, or raise the timeout"
        ) from error
    except Exception as error:  # Dask refuses addresses through many types of exception
        raise InputError(
            f"cannot use the scheduler {scheduler} ({reason_for(error)}); "
            "give an address such as tls://127.0.0.1:8786"
        ) from error
    try:
        yield client
    finally:
        with contextlib.suppress(OSError):
            client.close(timeout=timeout)


def _credentials(address: str) -> dict[str, Any]:
    """For a connection, from Dask's own configuration."""
    fix = "set DASK_CONFIG to the folder of the cluster's TLS settings"
    try:
        found = Security().get_connection_args("client")
    except OSError as error:
        raise InputError(f"Dask cannot read its key ({reason_for(error)}); {fix}") from error
    if address.startswith("tls://") and found["ssl_context"] is None:
        raise InputError(f"{address} needs a key, and Dask has none; {fix}")
    return found


async def _greet(address: str, credentials: dict[str, Any], timeout: float) -> None:
    """A client's own timeout does not cover a server that accepts and then stays silent."""
    async with asyncio.timeout(timeout), rpc(address, connection_args=credentials) as server:
        found = (await server.identity())["type"]
    if found != "Scheduler":
        raise ValueError(f"it is a {found}")


def worker_threads(client: Client) -> int:
    return sum(client.nthreads().values())


def run_on_cluster(
    tasks: list[Task], keep: Callable[[Endings], None], client: Client, progress: Progress
) -> None:
    """Run every job, and hand each one's runs to `keep`. Dask reruns a lost worker's jobs."""
    total, done = sum(job.weight for _, job in tasks), 0.0
    sent: dict[Future[bytes], Job] = {}
    ended: queue.SimpleQueue[Future[bytes]] = queue.SimpleQueue()
    models: dict[int, Any] = {}
    waiting, idle = iter(tasks), False
    try:
        while True:
            for model, job in itertools.islice(waiting, _MOST_JOBS_SENT - len(sent)):
                if id(model) not in models:
                    models[id(model)] = _shipped(model, client)
                arguments = models[id(model)], _packed(job), version.STREAM_VERSION
                future = client.submit(run_on_worker, *arguments, pure=False)
                future.add_done_callback(ended.put)
                sent[future] = job
            if not sent:
                return
            try:
                future = ended.get(timeout=_QUIET_SECONDS)
            except queue.Empty:
                was_idle, idle = idle, worker_threads(client) == 0
                if idle and not was_idle:
                    progress.say("The scheduler has no workers. Waiting for some.")
            else:
                keep(_endings(future, sent[future]))
                done += sent.pop(future).weight
                future.release()
            progress.update(done / total)
    except (CancelledError, asyncio.CancelledError, OSError) as error:
        raise InputError(
            "the scheduler went away or cancelled the work; the finished runs are stored, "
            "so run the sweep again to continue"
        ) from error
    finally:
        progress.close()
        for future in sent:
            future.release()


def _shipped(model: Model, client: Client) -> Any:
    """A large model is sent once. Unlike scattered data, a task outlives the worker that ran it."""
    packed = _packed(model)
    if len(packed) < _LARGE_MODEL_BYTES:
        return packed
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_unpacked, packed, pure=False)


def _packed(thing: Any) -> bytes:
    """With the user's files that it comes from, since a worker may not see them."""
    try:
        content = cloudpickle.dumps(thing)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"{thing} cannot be sent to workers ({error}); run this sweep without a scheduler"
        ) from error
    files = [source for module, source in SOURCES.items() if module.encode() in content]
    return pickle.dumps((files, content))


def _unpacked(packed: bytes) -> Any:
    files: list[Source]
    files, content = pickle.loads(packed)
    with _IMPORTING:
        for source in files:
            run_source(source)
    return pickle.loads(content)


def _endings(future: "Future[bytes]", job: Job) -> Endings:
    if future.status == "error":
        return dict.fromkeys((lane.name for lane in job.lanes), reason_for(future.exception()))
    return pickle.loads(future.result())


def run_on_worker(model: Model | bytes, job: bytes, stream_version: int) -> bytes:
    """Run a job, and halt it once nobody waits for it: Dask itself cannot stop a thread."""
    if stream_version != version.STREAM_VERSION:
        raise InputError("a worker has other random streams; install the same sgdcurves on all")
    worker, halt, over = get_worker(), np.zeros(1, dtype=np.bool_), threading.Event()
    task = worker.state.tasks[worker.get_current_task()]

    def watch() -> None:
        while not over.wait(_POLL_SECONDS):
            halt[0] |= task.state == "cancelled"

    threading.Thread(target=watch, daemon=True).start()
    try:
        with threadpool_limits(1):
            own = _unpacked(model) if isinstance(model, bytes) else model
            endings = run_job(own, _unpacked(job), Logbook(), halt)
    finally:
        over.set()
    if halt[0]:
        raise Reschedule  # in case it is wanted again after all
    return pickle.dumps(endings)  # Dask's own packing would turn named tuples into plain ones
