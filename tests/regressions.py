"""Regression CPDs with chosen coefficients, whose answers are known."""

import numpy as np

from pgmpy_motbf import HybridBayesianNetwork, RegressionCPD
from pgmpy_motbf.bases import Recording, Scale, Splines
from pgmpy_motbf.cpds import RegressionLaw
from pgmpy_motbf.cpds.additive import Additive, Reading
from pgmpy_motbf.cpds.mixture import Experts, Mixture

PLAIN, FAR = Scale(0.0, 1.0, linear=True), 100.0


def linear(coefs):
    """Return functions with these (function, 1 + input) intercepts and slopes."""
    count = np.shape(coefs)[1] - 1
    return Additive(
        tuple(Reading(place, PLAIN) for place in range(count)),
        np.reshape([(place, -FAR, FAR, 0.0) for place in range(count)], (-1, 4)),
        np.c_[:count, np.full((count, 2), -1)].astype(np.intp),
        np.array(coefs, float),
    )


def regression(
    name, slopes, sd, *, noise=((1.0, 0.0, 1.0),), scale=PLAIN, support=(-FAR, FAR), atoms=(), experts=()
):
    """Return ``scale(name) = slopes @ parents + sd * noise``. Each atom is as likely as no atom."""
    limits = np.array([[-FAR, FAR], [-FAR, FAR]])
    location, spread = linear([[0.0, *slopes.values()]]), Additive.constant(np.log(sd))
    mixture = Mixture(scale, support, location, spread, limits, np.transpose(noise), experts)
    axis = Splines(np.unique(np.clip([-FAR, -3, 0, 3, FAR], *support)), 3, recording=Recording(atoms=atoms))
    logits = Additive.constant(np.zeros(len(atoms) + 1)) if atoms else None
    return RegressionCPD(RegressionLaw(name, tuple(slopes), axis, logits, mixture), {})


def with_experts(name, parent):
    """Return half a standard normal, and half two experts: N(parent, 1) and N(4, 1), at odds of ``exp(parent)``."""
    experts = Experts(0.5, linear([[0, 1], [0, 0], [0, 1], [4, 0]]), np.ones(2), False)
    return regression(name, {parent: 0.0}, 1.0, noise=[(0.5, 0.0, 1.0)], experts=(experts,))


def gaussian_network(seed, count, sharpest=0.3):
    """Return a dense linear-Gaussian network of regressions over 0, 1, ..., and its covariance."""
    rng = np.random.default_rng(seed)
    slopes = np.tril(rng.normal(0, 0.5, (count, count)) * (rng.random((count, count)) < 0.5), -1)
    sds, model = np.exp(rng.uniform(np.log(sharpest), 0, count)), HybridBayesianNetwork()
    model.add_nodes_from(range(count))
    model.add_edges_from(np.argwhere(slopes.T).tolist())
    for node, (row, sd) in enumerate(zip(slopes, sds)):
        model.add_cpds(regression(node, {at: row[at] for at in np.flatnonzero(row).tolist()}, sd))
    root = np.linalg.inv(np.eye(count) - slopes) * sds
    return model, root @ root.T


def conditioned(covariance, evidence):
    """Return the mean and covariance of a centred Gaussian given some of its coordinates."""
    known = list(evidence)
    gain = covariance[:, known] @ np.linalg.inv(covariance[np.ix_(known, known)])
    return gain @ list(evidence.values()), covariance - gain @ covariance[known]
