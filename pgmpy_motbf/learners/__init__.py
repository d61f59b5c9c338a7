"""Learning a CPD from a `Family` of columns with no empty cell.

Start at `methods.learn_cpds`. The default method is `default`, which writes a table (`auto/`) or keeps a regression
(`regression/`). `gaussian` and `frequencies` are the classical fits. The paper's three methods are `least_squares/`,
`split` and `bspline`, which share `spans`. `prior` turns prior knowledge into rows for any of them.

The estimators also use `censored` (survival regression) and `softmax`.
"""
