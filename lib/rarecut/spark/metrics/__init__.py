"""What scores add up to: the histogram, the best cut, ranking, confusion and drift."""
