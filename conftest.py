import pytest
from matplotlib import pyplot


@pytest.fixture(autouse=True)
def _close_figures():
    # Tests and examples in any folder draw, and some tests count the open figures.
    yield
    pyplot.close("all")
