"""History features on Spark: for training, for a night, and for any other model."""
