"""The fitted scorer, how it is chosen, how it drifts and when it is replaced."""
