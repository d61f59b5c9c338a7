"""Networks in time that the benchmarks and the tests share."""

import numpy as np
from hmmlearn.hmm import GaussianHMM
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.factors.discrete import TabularCPD
from scipy import stats

from pgmpy_motbf import DistributionCPD, DynamicHybridNetwork, GaussianCPD

S0, S1, X0, X1, Y0, Y1 = ((name, at) for name in "sxy" for at in (0, 1))


def chain(state, *columns):
    """Return the graph of a hidden chain and its children."""
    edges = [((state, 0), (state, 1)), *(((state, 0), (name, 0)) for name in columns)]
    return DynamicHybridNetwork(edges, latents=[state])


def hidden_markov(start=(0.6, 0.4), moves=((0.9, 0.1), (0.2, 0.8)), means=(0.0, 2.0), sds=(1.0, 0.6)):
    """Return a Gaussian hidden Markov model, and hmmlearn's."""
    size, model = len(start), chain("s", "y")
    model.add_cpds(
        TabularCPD(S0, size, np.c_[list(start)]),
        TabularCPD(S1, size, np.transpose(moves), [S0], [size]),
        GaussianCPD(Y0, np.c_[list(means)], sds, [], {S0: range(size)}),
    )
    peer = GaussianHMM(size, init_params="")
    peer.startprob_, peer.transmat_ = np.array(start), np.array(moves)
    peer.means_, peer.covars_ = np.c_[list(means)], np.c_[list(sds)] ** 2
    return model, peer


def local_level(start=10.0, step=1.0, noise=2.0, drift=0.0, slope=1.0, on_mesh=False):
    """Return a noisy random walk. One that is `on_mesh` is written so that it is not seen to be linear."""
    model = chain("x", "y")
    model.add_cpds(LinearGaussianCPD(X0, [0], start), LinearGaussianCPD(X1, [drift, slope], step, [X0]))
    model.add_cpds(
        DistributionCPD(Y0, lambda p: stats.norm(p[X0] + 0 * p[X0] ** 2, noise), [X0])
        if on_mesh
        else LinearGaussianCPD(Y0, [0, 1], noise, [X0])
    )
    return model


def volatility():
    model = chain("x", "y")
    model.add_cpds(
        LinearGaussianCPD(X0, [0], 0.8),
        LinearGaussianCPD(X1, [0, 0.95], 0.25, [X0]),
        DistributionCPD(Y0, lambda p: stats.norm(0, np.exp(p[X0] / 2)), [X0]),
    )
    return model


def switching():
    """Return a level whose noise depends on a hidden regime."""
    model = DynamicHybridNetwork([(S0, S1), (X0, X1), (S0, X0), (X0, Y0)], latents=["s", "x"])
    model.add_cpds(
        TabularCPD(S0, 2, [[0.5], [0.5]]),
        TabularCPD(S1, 2, [[0.95, 0.1], [0.05, 0.9]], [S0], [2]),
        GaussianCPD(X0, [[0], [1]], [1, 1], [], {S0: [0, 1]}),
        GaussianCPD(X1, [[0, 0.9], [1, 0.5]], [0.3, 1.0], [X0], {S1: [0, 1]}),
        LinearGaussianCPD(Y0, [0, 1], 0.5, [X0]),
    )
    return model


def with_gaps(data, share, seed=0):
    return data.mask(np.random.default_rng(seed).random(data.shape) < share)
