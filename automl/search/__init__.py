"""The search: proposals, trials, the ensemble, and the run that records them."""
