"""Execution of jobs in this process, in worker processes or on Dask. A bad job fails alone."""

import logging
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from typing import Any

from phytomer.batch.corrections import is_edited
from phytomer.batch.job import Job
from phytomer.batch.logs import log_to_stderr
from phytomer.batch.result_cache import save_result
from phytomer.batch.source_digests import read_source_stats
from phytomer.errors import PhytomerError, ReadError, SettingError
from phytomer.io.media import is_footage

THREADED_LIBRARIES = ("NUMBA", "OMP", "RAYON")
# The estimated memory of concurrent jobs may reach this fraction of the available memory.
MEMORY_FRACTION = 0.8
IDLE_WORKER_BYTES, RECONSTRUCTION_BYTES = 4e8, 4e9
# Bytes of memory for each byte of a cloud's file.
MEMORY_PER_BYTE, MEMORY_PER_COMPRESSED_BYTE = 12, 50
COMPRESSED_SUFFIXES = (".laz", ".gz", ".zip", ".npz")
WORKER_KILLED = (
    "its worker was killed, perhaps for lack of memory; run the command again, or with --jobs 1"
)
CONNECT_TIMEOUT_SECONDS = 10

type Outcome = tuple[Job, str | None]  # With the error message, if the job failed.


def execute_job(job: Job) -> str | None:
    """Run `job` and cache its result. Returns the error message, if it failed."""
    try:
        correction_stat = job.cloud_path.stat() if is_edited(job.cloud_path) else None
        result = job.task.run(job)
        if read_source_stats(job.source) != job.source_stats:
            raise ReadError("the input changed during the run; run the command again")
        save_result(job, result, correction_stat)
    except PhytomerError as error:
        return str(error).removeprefix(f"{job.source}: ")
    except Exception as error:  # Whatever one job raises, the others continue.
        logging.getLogger("phytomer").debug("%s failed", job.source, exc_info=True)
        return " ".join(f"unexpected {type(error).__name__}: {error}".split())
    return None


def run_jobs(
    jobs: list[Job], max_workers: int | None, dask_address: str | None
) -> Iterator[Outcome]:
    """Yield each job as it ends: on Dask if there is an address, else on local workers."""
    if dask_address and jobs:
        yield from _run_on_dask(jobs, dask_address)
    elif len(jobs) > 1:
        core_count = int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1)
        yield from _run_in_workers(jobs, min(max_workers or core_count, len(jobs)), core_count)
    else:
        yield from ((job, execute_job(job)) for job in jobs)


def create_worker(log_level: int) -> ProcessPoolExecutor:
    """Return a pool of one process, which logs from `log_level` and exits with this process."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _initialize_worker, (log_level,))


def _run_in_workers(jobs: list[Job], worker_count: int, core_count: int) -> Iterator[Outcome]:
    """Run `jobs` in processes, within the available memory.

    Each worker is a pool of its own, since a pool that loses one worker fails all its jobs.
    """
    import psutil

    memory_budget = MEMORY_FRACTION * psutil.virtual_memory().available
    worker_count = max(min(worker_count, int(memory_budget // min(map(_estimate_memory, jobs)))), 1)
    queue = deque(jobs)
    running: dict[Future[str | None], tuple[Job, ProcessPoolExecutor]] = {}
    with _limit_worker_threads(max(core_count // worker_count, 1)), ExitStack() as pools:

        def start_worker() -> ProcessPoolExecutor:
            pool = create_worker(logging.getLogger("phytomer").getEffectiveLevel())
            pools.callback(pool.shutdown, wait=True, cancel_futures=True)
            return pool

        idle = [start_worker() for _ in range(worker_count)]
        while queue or running:
            free_memory = memory_budget - sum(_estimate_memory(job) for job, _ in running.values())
            if queue and idle and (not running or _estimate_memory(queue[0]) <= free_memory):
                worker = idle.pop()
                try:
                    running[worker.submit(execute_job, queue[0])] = queue[0], worker
                    queue.popleft()
                except BrokenProcessPool:  # Killed between jobs.
                    idle.append(start_worker())
                continue
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                is_killed = isinstance(future.exception(), BrokenProcessPool)
                idle.append(start_worker() if is_killed else worker)
                yield job, WORKER_KILLED if is_killed else future.result()


def _run_on_dask(jobs: list[Job], address: str) -> Iterator[Outcome]:
    """Run `jobs` on the scheduler at `address`, which retries the jobs of a worker that dies.

    Dask blames each death on every job that the worker held, running or queued. So when it gives
    up on several, each is run again alone, and only one that kills its worker then fails.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise SettingError(
            'a scheduler needs Dask; in the phytomer directory run: pip install ".[dask]"'
        ) from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise SettingError(f"no Dask scheduler answers at {address}") from error
    with client:
        if not client.nthreads():
            logging.getLogger("phytomer").info("Waiting for the scheduler's first worker")
        suspects = []
        for job, cause in _submit_to_dask(client, jobs):
            if cause == WORKER_KILLED:
                suspects.append(job)
            else:
                yield job, cause
        for job in suspects:
            yield from _submit_to_dask(client, [job]) if suspects[1:] else [(job, WORKER_KILLED)]


def _submit_to_dask(client: Any, jobs: list[Job]) -> Iterator[Outcome]:
    from distributed import KilledWorker, as_completed

    futures = dict(zip(client.map(execute_job, jobs, pure=False), jobs, strict=True))
    for future in as_completed(futures):
        try:
            cause = future.result()
        except KilledWorker:
            cause = WORKER_KILLED
        except Exception as error:  # Such as a worker without phytomer, or a lost scheduler.
            cause = f"the cluster failed: {type(error).__name__} {error}".partition("\n")[0]
        job = futures.pop(future)
        future.release()  # Or Dask would run the finished job again if its worker died.
        yield job, cause


def _estimate_memory(job: Job) -> float:
    """Return the expected peak memory of `job`, in bytes."""
    if is_footage(job.source):
        return RECONSTRUCTION_BYTES
    file_size = job.source.stat().st_size if job.source.is_file() else 0
    is_compressed = job.source.suffix.lower() in COMPRESSED_SUFFIXES
    return IDLE_WORKER_BYTES + file_size * (
        MEMORY_PER_COMPRESSED_BYTE if is_compressed else MEMORY_PER_BYTE
    )


@contextmanager
def _limit_worker_threads(thread_count: int) -> Iterator[None]:
    """Set the thread limits that libraries read as they load, for the workers to inherit."""
    limits = {f"{library}_NUM_THREADS": str(thread_count) for library in THREADED_LIBRARIES}
    limits |= {"POLARS_MAX_THREADS": str(thread_count), "OPENBLAS_NUM_THREADS": "1"}
    original_environment = dict(os.environ)
    os.environ.update(limits)
    try:
        yield
    finally:
        for name in limits:
            del os.environ[name]
        os.environ.update(original_environment)


def _initialize_worker(log_level: int) -> None:
    log_to_stderr(log_level)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl+C ends a worker at once, with no traceback.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """Exit when the parent does: an orphaned worker would write into the next run's directory."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
