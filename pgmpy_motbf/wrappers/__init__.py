"""scikit-learn estimators."""

from .estimators import MoTBFClassifier, MoTBFRegressor

__all__ = ["MoTBFClassifier", "MoTBFRegressor"]
