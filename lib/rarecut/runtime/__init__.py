"""Everything that a worker does, and the same on one machine. Nothing here imports pyspark."""
