"""Learning the CPDs of a network, or one density, from a user's table.

A fit starts in `hybrid`. `reading` makes a `problem` of the model, the table and the settings, and `base` and
`record` keep the results. With gaps or latents `em` takes over, and every loop of it runs through `driver`:

- `warm_start` fits the first CPDs. `imputation` fills the gaps; `classes` finds the discrete latents,
  from the starts of `kmeans` and with the M-steps of `class_fitters` and `class_pilots`.
- `counting` then takes exact steps on the tables.
- Continuous latents go through `latents` instead, which says how to read its helpers.

`update` is ``fit_update``, with the `summaries` that stand for earlier rows. `densities` needs no network.
"""

from .base import Estimator, Memory
from .em import HybridEM
from .hybrid import HybridEstimator
from .record import RECORD, Records, records_of
from .update import updated

__all__ = ["RECORD", "Estimator", "HybridEM", "HybridEstimator", "Memory", "Records", "records_of", "updated"]
