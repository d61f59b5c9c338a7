"""Set up a virtual environment in this clone, then run the quick start, the tests or the linters in it."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# What to install, and the modules to run.
TASKS = {
    "quickstart": (".", [["pgmpy_motbf"]]),
    "test": (".[test]", [["pytest", "-q", "-n", "auto", "--maxprocesses", "4"]]),
    "lint": (".[lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]]),
}


def main() -> int:
    """Run the task named on the command line, and return its exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="where the environment goes")
    arguments = parser.parse_args()
    python = arguments.venv.resolve() / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(arguments.venv, with_pip=True)
    requirement, modules = TASKS[arguments.task]
    print(f"Installing {requirement} into {arguments.venv}", flush=True)
    # The tests run in several processes, whose linear algebra would otherwise fight for the cores.
    environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
    for module in [["pip", "install", "--quiet", "--editable", requirement], *modules]:
        status = subprocess.run([python, "-m", *module], cwd=ROOT, env=environment, check=False).returncode
        if status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
