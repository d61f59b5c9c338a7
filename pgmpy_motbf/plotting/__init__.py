"""Pictures. Importing this loads matplotlib, so it is imported only when used.

A factor's plot starts in `factor`, which has `scene` choose what to show (within the spans of `windows`) and one of
the `kinds` draw it. A network's starts in `network`, and is laid out by `layers`. `fit` and `charts` draw finished
numbers. All take their colours and text from `words`.
"""

from .charts import plot_band, plot_probabilities, plot_response, plot_tornado, plot_waterfall
from .factor import plot_factor
from .fit import NodeFit, plot_fits
from .network import Monitor, check_size, plot_network, plot_slices, plot_strengths
from .words import finding

__all__ = [
    "Monitor",
    "NodeFit",
    "check_size",
    "finding",
    "plot_band",
    "plot_factor",
    "plot_fits",
    "plot_network",
    "plot_probabilities",
    "plot_response",
    "plot_slices",
    "plot_strengths",
    "plot_tornado",
    "plot_waterfall",
]
