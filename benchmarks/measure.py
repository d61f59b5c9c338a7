"""Timing and printing for the benchmarks. Times are CPU seconds with linear algebra on one thread."""

import gc
import logging
import time
import tracemalloc
import warnings

import pandas as pd
from pgmpy import config
from threadpoolctl import threadpool_limits


def timed(function, *args, **kwargs):
    """Return what a call returns, and the seconds that it took."""
    with threadpool_limits(1):
        start = time.process_time()
        result = function(*args, **kwargs)
        return result, time.process_time() - start


def typical(function):
    """Like `timed`, with the median of up to nine calls: as many as start within a second."""
    gc.collect()
    times = []
    while len(times) < 9 and sum(times) < 1:
        result, seconds = timed(function)
        times.append(seconds)
    return result, sorted(times)[(len(times) - 1) // 2]


def measured(function):
    """Like `typical`, and then the peak bytes that Python and NumPy allocate in one more, traced, call."""
    result, seconds = typical(function)
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, seconds, peak


def quietly():
    """Turn off progress bars, notes and warnings."""
    config.set_show_progress(False)
    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")


def show(title, rows):
    """Print a list of dicts as a table."""
    print(
        f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.4g}'.format, na_rep='')}",
        flush=True,
    )
