"""Learning one marginal, joint or conditional distribution, without a network."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data import Family, Table, as_frame, as_pandas, frame, read_table
from ..data.labels import find_columns, unmasked
from ..data.levels import Levels
from ..factors import MoTBFCPD, MoTBFFactor
from ..factors.factor import name_list
from ..learners import least_squares
from ..learners.methods import check_options, learn_cpds
from ..learners.prior import with_joint_prior, with_prior
from ..learners.spans import find_spans


def _table(frame: pd.DataFrame, variables: list[Hashable], **settings: Any) -> Table:
    """Return the typed `variables`, refusing cells that hold no single value."""
    frame = as_frame(frame)
    table = read_table(frame, variables, **settings)
    for name, cells in find_columns(frame, variables, required=True).items():
        # The table has lost the rows that are wholly empty.
        if (Levels.of(name, cells).codes < 0).any() or np.isnan(table.columns[name].values).any():
            raise ValueError(
                f"{name!r} has empty cells or intervals. HybridBayesianNetwork.fit learns from such rows; or "
                "drop them yourself, with dropna()."
            )
    return table


def _prior_size(prior: Any, size: float | None) -> float:
    if (prior is None) != (size is None):
        raise ValueError("Give both prior= and equivalent_sample_size=, the number of rows it is worth.")
    return 0 if size is None else size


def learn_conditional(
    frame: pd.DataFrame,
    variable: Hashable,
    parents: Iterable[Hashable],
    *,
    method: str = "auto",
    basis: str = "polynomial",
    degree: int | None = None,
    normalize: bool | str = True,
    domains: Mapping[Any, Any] | None = None,
    state_names: Mapping[Any, Any] | None = None,
    discrete: Iterable[Hashable] = (),
    continuous: Iterable[Hashable] = (),
    sample_weight: Any = None,
    weighting: str | None = None,
    prior: Any = None,
    equivalent_sample_size: float | None = None,
) -> MoTBFCPD:
    """Learn the distribution of `variable` given `parents`. Any of them may be discrete or continuous.

    Parameters
    ----------
    frame : DataFrame
        With no empty cell in these columns. Others are ignored.
    variable : Hashable
    parents : list
    method : {"auto", "least_squares", "split", "bspline", "gaussian"}
        "least_squares" is the method of Pérez-Bernabé, Salmerón and Langseth (2015), and "split" and
        "bspline" are its rivals. "gaussian" is linear or softmax regression.
    basis : {"polynomial", "exponential"}
        Exponentials are for "least_squares" and "split".
    degree : int, optional
        The density's degree in each variable, for "least_squares" and "split", which otherwise choose it
        by BIC; or the highest degree of the B-splines, by default 3.
    normalize : True or "partial"
        With "partial" (or False), "least_squares" integrates to one only on average over the parents, as
        in the paper. A network refuses such a CPD.
    domains : dict, optional
        The ``(lower, upper)`` bounds of continuous variables; either may be None.
    state_names : dict, optional
        The states, in order, of discrete variables.
    discrete, continuous : list, optional
        Variables whose type is not to be inferred.
    sample_weight : array-like, optional
        How many times each row counts.
    weighting : {"counts", "survey"}, optional
        What `sample_weight` is: repeated rows, or how the rows of a sample compare. By default the table must
        settle it.
    prior : scipy distribution, MoTBFFactor, MoTBFCPD, TabularCPD, LinearGaussianCPD or callable, optional
        An expert's distribution of `variable`. A callable gets a dict of the parents' values and returns
        a scipy distribution.
    equivalent_sample_size : float, optional
        The number of rows that the prior is worth.

    Returns
    -------
    MoTBFCPD or RegressionCPD
        Its ``details`` hold what the method reports, such as the degree and BIC.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> z = rng.uniform(0, 1, 2000)
    >>> frame = pd.DataFrame({"z": z, "x": rng.beta(1 + z, 2 - z)})
    >>> cpd = learn_conditional(frame, "x", ["z"], method="least_squares", domains={"x": (0, 1)})
    >>> round(cpd.reduce([("z", 0.8)], inplace=False).mean(), 1)
    0.6
    """
    options = check_options(method, basis, {"degree": degree, "normalize": normalize})
    size, names = _prior_size(prior, equivalent_sample_size), name_list(parents, "parents")
    if variable in names:
        raise ValueError(f"{variable!r} cannot be its own parent.")
    types = dict(discrete=discrete, continuous=continuous, domains=domains, state_names=state_names)
    table = _table(frame, [variable, *names], sample_weight=sample_weight, weighting=weighting, **types)
    return learn_cpds(
        [with_prior(table.conditional(variable, names, method), prior, size)], method, **options
    )[0]


def learn_marginal(
    values: Any,
    *,
    domains: Any = None,
    state_names: Any = None,
    discrete: bool | Iterable[Hashable] = (),
    continuous: bool | Iterable[Hashable] = (),
    **settings: Any,
) -> MoTBFCPD:
    """Learn the distribution of one variable. Numbers are continuous, unless declared otherwise.

    Parameters
    ----------
    values : array-like, Series or DataFrame of one column
        The variable has the name of the Series or column, or else "x".
    domains : (lower, upper) or dict, optional
    state_names : list or dict, optional
    discrete, continuous : bool or list, optional
    **settings
        `method`, `basis`, `degree`, `normalize`, `sample_weight`, `weighting`, `prior` and
        `equivalent_sample_size`, as in `learn_conditional`.

    Examples
    --------
    >>> values = np.random.default_rng(0).beta(2, 2, 5000)
    >>> density = learn_marginal(values, method="least_squares", domains=(0, 1))
    >>> density.details["degree"], round(float(density.pdf(0.5)), 1)
    (2, 1.5)
    """
    values = as_pandas(values)
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if np.ndim(values) != 1:
        raise ValueError(
            f"`values` must have one dimension; got shape {np.shape(values)}. For several variables, pass a "
            "DataFrame to learn_joint."
        )
    cells = pd.Series(values)
    name = "x" if cells.name is None else cells.name
    for key, given in ("domains", domains), ("state_names", state_names):
        settings[key] = given if given is None or isinstance(given, Mapping) else {name: given}
    for key, given in ("discrete", discrete), ("continuous", continuous):
        settings[key] = unmasked([given] if isinstance(given, bool) else given, [name], key, [name])
    if cells.dtype.kind in "iuf" and not any(
        settings[key] for key in ("discrete", "continuous", "state_names")
    ):
        settings["continuous"] = [name]
    return learn_conditional(frame({name: cells.array}), name, [], **settings)


def learn_joint(
    frame: pd.DataFrame,
    *,
    method: str = "auto",
    basis: str = "polynomial",
    degree: int | None = None,
    normalize: bool | str = True,
    domains: Mapping[Any, Any] | None = None,
    state_names: Mapping[Any, Any] | None = None,
    discrete: Iterable[Hashable] = (),
    continuous: Iterable[Hashable] = (),
    sample_weight: Any = None,
    weighting: str | None = None,
    prior: Any = None,
    equivalent_sample_size: float | None = None,
) -> MoTBFFactor:
    """Learn the joint distribution of all the columns of `frame`.

    "least_squares" fits it in one piece, by the paper's Equation 3. The other methods learn each variable
    given those before it, discrete ones first. The arguments are as in `learn_conditional`, but `prior` is
    an `MoTBFFactor` or a multivariate scipy distribution over all the columns, and a joint is always
    normalised.

    Examples
    --------
    >>> points = np.random.default_rng(0).multivariate_normal([0, 5], [[1, 0.5], [0.5, 1]], 2000)
    >>> joint = learn_joint(pd.DataFrame(points, columns=["a", "b"]), method="bspline")
    >>> round(float(joint.mean()["b"])), round(float(joint.cov().loc["a", "b"]), 1)
    (5, 0.5)
    """
    options = check_options(method, basis, {"degree": degree, "normalize": normalize})
    options.pop("normalize", None)
    size = _prior_size(prior, equivalent_sample_size)
    frame = as_frame(frame)
    names = frame.columns.tolist()
    types = dict(discrete=discrete, continuous=continuous, domains=domains, state_names=state_names)
    table = _table(frame, names, sample_weight=sample_weight, weighting=weighting, **types)
    family = with_joint_prior(table.family(names[0], names[1:]), prior, size, names)
    if method == "least_squares":
        return least_squares.fit_joint(family, find_spans([family]), **options)
    chain = sorted(family.columns, key=lambda column: column.states is None)
    families = [Family(column, tuple(chain[:at]), family.weights) for at, column in enumerate(chain)]
    learned = learn_cpds(families, method, **options)
    cpds = [cpd if isinstance(cpd, MoTBFCPD) else cpd.to_motbf() for cpd in learned]
    # A factor takes a variable's domain from its last term, which should be the variable's own.
    return MoTBFFactor([term for cpd in reversed(cpds) for term in cpd.terms], names)
