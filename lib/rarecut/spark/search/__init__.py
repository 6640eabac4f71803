"""Building the index on the executors, and searching it under either plan."""
