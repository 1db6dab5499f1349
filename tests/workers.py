"""How many tests run at once under `-n auto`, and on which CPUs."""

import os
from pathlib import Path

import pytest

MOST = 8
BYTES_EACH = 4 << 30  # Granite, a guest or Chromium


def count(config: pytest.Config) -> int:
    """None for -s, whose output workers would drop, or for one file, which one would take whole."""
    files = {Path(argument.partition("::")[0]) for argument in config.args}
    if config.option.capture == "no" or (len(files) == 1 and files.pop().is_file()):
        return 0
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # There are more workers than CPUs, because tests also wait.
    return max(1, min(2 * len(os.sched_getaffinity(0)), memory // BYTES_EACH, MOST))


def share_of(cpus: list[int], worker: int, workers: int) -> list[int]:
    """The engine pins a thread to every CPU that it may use, so workers should share few.

    Each still gets two, so that its servers' threads really run at once.
    """
    width = max(2, len(cpus) // workers)
    return [cpus[(worker * width + i) % len(cpus)] for i in range(width)]


def settle() -> None:
    """Confines this process, if it is a worker, and all that it will start."""
    if name := os.environ.get("PYTEST_XDIST_WORKER"):
        worker, workers = int(name.removeprefix("gw")), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        os.sched_setaffinity(0, share_of(sorted(os.sched_getaffinity(0)), worker, workers))
        # Or idle threads of OpenMP and of NumPy's BLAS would spin on CPUs that others need.
        os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_NUM_THREADS": "1"}
