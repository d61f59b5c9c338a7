"""Timing and printing for the benchmarks. Times are CPU seconds with linear algebra on one thread."""

import time

import pandas as pd
from threadpoolctl import threadpool_limits


def timed(function, *args, **kwargs):
    """Return what a call returns, and the seconds that it took."""
    with threadpool_limits(1):
        start = time.process_time()
        result = function(*args, **kwargs)
        return result, time.process_time() - start


def show(title, rows):
    """Print a list of dicts as a table."""
    print(
        f"\n{title}\n{pd.DataFrame(rows).to_string(index=False, float_format='{:.4g}'.format, na_rep='')}",
        flush=True,
    )
