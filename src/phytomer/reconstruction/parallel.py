"""Thread-pool maps over views, with OpenCV and BLAS limited to one thread in each worker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import cv2
import numba
from threadpoolctl import threadpool_limits

from phytomer.geometry.jit import map_in_threads

type ProgressCallback = Callable[[str, int, int], None]

# Each thread holds several images, so more threads cost gigabytes for little gain.
MAX_THREADS = 8


def ignore_progress(stage: str, completed: int, total: int) -> None:
    """Discard a progress report: the default `ProgressCallback`."""


def get_thread_count() -> int:
    """Return the worker count: `NUMBA_NUM_THREADS`, capped at `MAX_THREADS`."""
    return min(numba.config.NUMBA_NUM_THREADS, MAX_THREADS)  # type: ignore[attr-defined]


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit OpenCV and BLAS to one thread within the context."""
    previous_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        cv2.setNumThreads(previous_count)


def imap_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, from up to `MAX_THREADS` threads."""
    return map_in_threads(function, items, MAX_THREADS)


def map_parallel[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    stage: str = "",
    progress: ProgressCallback = ignore_progress,
) -> list[Result]:
    """Return `function(item)` for all `items`, reporting to `progress` under the name `stage`."""
    results = []
    for result in imap_parallel(function, items):
        results.append(result)
        progress(stage, len(results), len(items))
    return results
