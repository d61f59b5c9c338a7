"""Draw the pictures of plots.md by running its examples: ``python docs/images/draw.py``."""

import doctest
import re
from pathlib import Path

from matplotlib import pyplot

if __name__ == "__main__":
    page = Path(__file__).parents[1] / "plots.md"
    failures, _ = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert not failures
    names = re.findall(r"\]\((images/\S+\.png)\)", page.read_text(encoding="utf-8"))
    for name, number in zip(names, pyplot.get_fignums(), strict=True):
        pyplot.figure(number).savefig(page.parent / name, dpi=80)
