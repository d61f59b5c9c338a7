"""Draw the pictures of the manual by running its examples: ``python docs/images/draw.py``."""

import doctest
import re
from pathlib import Path

from matplotlib import pyplot


def draw(page: Path) -> None:
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    failures, _ = doctest.testfile(str(page), module_relative=False, optionflags=flags, encoding="utf-8")
    assert not failures
    names = re.findall(r"\]\((images/\S+\.png)\)", page.read_text(encoding="utf-8"))
    for name, number in zip(names, pyplot.get_fignums(), strict=True):
        pyplot.figure(number).savefig(page.parent / name, dpi=80)
    pyplot.close("all")


if __name__ == "__main__":
    for name in "plots.md", "explaining.md":
        draw(Path(__file__).parents[1] / name)
