"""A user's DataFrame as the jobs read it: columns, labels, days, history and samples."""
