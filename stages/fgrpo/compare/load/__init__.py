"""Loading: which runs are compared, and their counts lined up problem by problem."""
