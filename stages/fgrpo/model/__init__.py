"""A causal language model: loading it, running it and scoring responses with it."""
