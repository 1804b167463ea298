"""Testing: the statistics of a comparison."""
