"""Compilation of Numba kernels with an on-disk cache, and their execution on all cores."""

import logging
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, event
from numba.core.extending import intrinsic
from numba.core.runtime.nrt import rtsys
from threadpoolctl import ThreadpoolController

# Below this many rows, waking a thread costs more than it saves.
MIN_ROWS_PER_THREAD = 2000
RETAINED_BLOCK_SIZE = 2**23  # In bytes. glibc keeps up to twice as much free memory.
# What unpickling an empty or truncated cache file raises.
DAMAGED_CACHE_ERRORS = (EOFError, pickle.UnpicklingError)


class _CompileListener(event.Listener):
    """Logs the reason for the delay, once, when one of phytomer's kernels is not in the cache."""

    has_logged = False

    def on_start(self, started: event.Event) -> None:
        if not self.has_logged and started.data["dispatcher"].__module__.startswith("phytomer"):
            self.has_logged = True
            logging.getLogger("phytomer").info(
                "First run: compiling for this computer, about half a minute. Later runs are quick."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


class _CacheFile(caching.IndexDataCacheFile):
    """A kernel's cache files, in which anything damaged or outdated is a cache miss."""

    def save(self, key: Any, data: Any) -> None:
        # Numba writes the index first, so until this is written the index names older code.
        super().save(key, (self._source_stamp, key, data))

    def load(self, key: Any) -> Any:
        with suppress(*DAMAGED_CACHE_ERRORS):
            if (entry := super().load(key)) and entry[:2] == (self._source_stamp, key):
                return entry[2]
        return None

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except DAMAGED_CACHE_ERRORS:
            return {}


class _PackageCache(caching.FunctionCache):
    """A cache keyed by the whole package's source.

    Numba's own looks only at the kernel's file, but inlines other modules' kernels and constants.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFile(self.cache_path, self._impl.filename_base, _hash_package())

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own first imports its whole compiler and SciPy, which machine code does not need.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


event.register("numba:compile", _CompileListener())


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, without the GIL, and cache its machine code on disk."""
    fast_math = {"contract", "reassoc", "nsz"}
    kernel = numba.njit(nogil=True, error_model="numpy", fastmath=fast_math)(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache directory is writable.
        kernel._cache = _PackageCache(function)  # type: ignore[attr-defined]
    return cast(Function, kernel)


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Return the signature and the code generator of `prefetch_item`."""

    def generate_code(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = cgutils.int32_t
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        # The flags select a read, all cache levels, and the data cache.
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return numba.void(array, numba.intp), generate_code


# In a kernel, starts to load one item of a contiguous 1-D array into the cache. Any index is safe.
prefetch_item = cast(Callable[[Any, Any], None], intrinsic(_define_prefetch))


def get_thread_count() -> int:
    """Return the number of threads to use: that of the cores, or `NUMBA_NUM_THREADS`."""
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def run_in_parallel(
    function: Callable[..., None], row_count: int, *arguments: Any, row_cost: float = 1
) -> None:
    """Call `function(start, stop, *arguments)` on slices that cover `row_count`, one per thread.

    `row_cost` is a row's work relative to a k-NN query. Plain threads compile several times
    faster than Numba's `prange`, and are safe to use from a caller's own threads.
    """
    thread_count = min(get_thread_count(), int(row_cost * row_count) // MIN_ROWS_PER_THREAD)
    if thread_count <= 1:
        function(0, row_count, *arguments)
        return
    bounds = [row_count * index // thread_count for index in range(thread_count + 1)]
    jobs = [partial(function, start, stop, *arguments) for start, stop in pairwise(bounds)]
    run_concurrently(jobs)


def run_concurrently[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Return the results of `jobs`, run on this thread and on a shared pool.

    This thread takes each job that the pool has not started, so nested calls cannot deadlock.
    """
    if get_thread_count() == 1:
        return [job() for job in jobs]
    futures = [_get_thread_pool(os.getpid()).submit(job) for job in jobs[1:]]
    results = {0: jobs[0]()}
    for index in range(len(futures), 0, -1):
        if futures[index - 1].cancel():
            results[index] = jobs[index]()
    return [results[i] if i in results else futures[i - 1].result() for i in range(len(jobs))]


def run_in_blocks(function: Callable[[slice], None], row_count: int) -> None:
    """Call `function` on small slices that cover `row_count`, on all cores.

    A slice's temporary arrays stay in the cache, and it is too small to start threads of its own.
    """

    def run_slices(start: int, stop: int) -> None:
        for first in range(start, stop, MIN_ROWS_PER_THREAD):
            function(slice(first, min(first + MIN_ROWS_PER_THREAD, stop)))

    run_in_parallel(run_slices, row_count)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_thread_count: int = 2
) -> Iterator[Result]:
    """Yield `function(item)` in order, from a thread pool with a bounded prefetch buffer.

    The default `max_thread_count` suits NumPy code that holds the GIL for half of its time.
    """
    thread_count = min(get_thread_count(), max_thread_count)
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)


def limit_blas_threads() -> Any:
    """Return a context with one BLAS thread; on small matrices, more only spin against ours."""
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def retain_freed_memory() -> None:
    """Make glibc reuse freed arrays of a few MB, whose page faults take a tenth of a small job.

    Freeing a mapped block raises its dynamic mmap and trim thresholds (see `mallopt(3)`). The
    block's pages are never touched, so this costs nothing with another allocator.
    """
    np.empty(RETAINED_BLOCK_SIZE, np.uint8)


@cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """Return the pool of this process; a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(get_thread_count() - 1)


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _hash_package() -> bytes:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return sha256(b"".join(map(Path.read_bytes, paths))).digest()
