"""One file for each job, which reads top to bottom."""
