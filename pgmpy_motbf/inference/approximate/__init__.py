"""`ApproxInference` on networks of tables: its `interface`, over `samplers` and `loopy` belief propagation."""
