"""RowAnswers for all the rows of a table at once, whatever their patterns of empty cells.

Start at `table.answer_rows`. It sorts the rows into `groups`, split at any of the `hubs`, and answers each group
`by_contraction`, `by_routes` as a query would be, or `by_sampling`. `completion` draws the empty cells.
"""
