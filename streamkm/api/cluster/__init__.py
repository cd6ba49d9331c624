"""`cluster`: from the inputs to a dataset, through the fit, to a run."""
