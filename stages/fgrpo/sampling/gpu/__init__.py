"""The `triton` sampler. Only `kernels` needs Triton, and only `graphs` needs a GPU."""
