"""Every public operation at two sizes, beside a peer where there is one: ``python benchmarks/operations.py``.

Sizes go up tenfold. Name some of the parts (learning, queries, by_hand) to run only those.
"""

import compileall
import subprocess
import sys
from pathlib import Path

import race_by_hand
import race_learning
import race_queries
from measure import quietly, show
from race import ROWS

import pgmpy_motbf


def importing():
    # pip compiles what it installs, but not a clone that it only points to.
    compileall.compile_dir(Path(pgmpy_motbf.__file__).parent, quiet=1)
    code = "import time, pgmpy.inference; t = time.process_time(); import pgmpy_motbf; print(time.process_time() - t)"
    seconds = float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    print(f"Importing adds {1e3 * seconds:.0f} ms to pgmpy's.")


def main():
    quietly()
    importing()
    parts = {"learning": race_learning, "queries": race_queries, "by_hand": race_by_hand}
    for name in sys.argv[1:] or parts:
        ROWS.clear()
        parts[name].run()
        order = list(dict.fromkeys(row["operation"] for row in ROWS))
        show(name, sorted(ROWS, key=lambda row, order=order: order.index(row["operation"])))


if __name__ == "__main__":
    main()
