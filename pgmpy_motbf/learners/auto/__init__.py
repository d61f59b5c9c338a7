"""The default learner's tables: smooth pilot models are stacked by leave-one-out, and written as B-splines.

Read `table` first: it runs the steps, which are

1. `local`, the pilot of a family. For a number it comes from `continuous`, which stacks (`pilot`) regressions
   (`additive`), mixtures of experts for their residuals (`experts`) and truncated densities (`edges`). For a state it
   comes from `classes`. `sample` and `features` are the rows as they see them.
2. `knots`, as dense as the pilot is sharp, within each variable's `extent`.
3. `refinement` and `calibration`, in which the rows correct the table.

`gaussian` is the plain pilot of ``method="gaussian"``.
"""
