"""The estimator behind ``model.fit``."""

from typing import Any

from pgmpy.base import DAG
from pgmpy.parameter_estimator.base import BaseParameterEstimator

from ..learners.methods import learn_cpds
from ..tables import read_table


class HybridEstimator(BaseParameterEstimator):
    def __init__(self, method: str = "auto") -> None:
        self.method = method
        super().__init__()

    def fit(self, model: DAG, data: Any, sample_weight: Any = None) -> "HybridEstimator":
        table = read_table(data, list(model), sample_weight=sample_weight)
        self.parameters_ = learn_cpds([table.family(n, model.predecessors(n)) for n in model], self.method)
        return self
