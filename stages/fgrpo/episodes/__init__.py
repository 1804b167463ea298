"""Many turns: the loop between a sampler and the tools or environment of a data set."""
