"""The quadrature route: laws are evaluated at Gauss nodes and contracted, on meshes that follow the posterior.

`adaptive` is the loop. It starts from a `first_mesh`, which has cells in any `windows`, and in each round `tabulation`
turns the laws into tables.
"""
