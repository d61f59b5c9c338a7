"""The default learner: smooth pilots, chosen on held-out rows, written as B-spline tables."""
