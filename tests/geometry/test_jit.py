import shutil
import subprocess
import sys
from functools import partial

import numba
import numpy as np
import pytest

from phytomer.geometry.jit import run_concurrently, run_in_parallel
from tests.helpers import REPOSITORY_ROOT

KERNEL_SOURCE = """
from phytomer.constants import VALUE
from phytomer.geometry.jit import compile_kernel

@compile_kernel
def get_value():
    return VALUE

print(get_value(), get_value.stats.cache_hits.total())
"""


def test_kernels_recompile_if_another_module_changes_or_the_cache_is_damaged(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    (package := tmp_path / "phytomer").joinpath("geometry").mkdir(parents=True)
    shutil.copy(REPOSITORY_ROOT / "src/phytomer/geometry/jit.py", package / "geometry")
    (package / "__init__.py").touch()
    (package / "kernel.py").write_text(KERNEL_SOURCE)

    def run_kernel(value):
        (package / "constants.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-B", "-c", "import phytomer.kernel"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run_kernel(1), run_kernel(1), run_kernel(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    for suffix in ("nbi", "nbc"):
        (cache_path,) = package.glob(f"__pycache__/*.{suffix}")
        cache_path.write_bytes(b"")
        assert run_kernel(2) == ["2", "0"]
    assert run_kernel(2) == ["2", "1"]


def test_parallel_slices_cover_each_row_once_also_when_nested(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr("phytomer.geometry.jit.MIN_ROWS_PER_THREAD", 1)
    visit_counts = np.zeros((7, 11), int)

    def visit_columns(start, stop, row):
        visit_counts[row, start:stop] += 1

    def visit_rows(start, stop):
        for row in range(start, stop):
            run_in_parallel(visit_columns, 11, row)

    run_in_parallel(visit_rows, 7)
    assert (visit_counts == 1).all()


@pytest.mark.parametrize("thread_count", [1, 3])
def test_concurrent_jobs_keep_their_order_and_their_errors(thread_count, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
    assert run_concurrently([partial(abs, -n) for n in range(20)]) == list(range(20))
    with pytest.raises(ZeroDivisionError):
        run_concurrently([partial(divmod, 1, n) for n in (1, 0, 2)])
