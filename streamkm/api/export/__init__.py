"""`export`: a run's labels or centers, in a file that other programs read."""
