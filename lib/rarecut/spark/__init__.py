"""Train, score, tune, retune and evaluate on DataFrames."""
