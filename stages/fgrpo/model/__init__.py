"""A causal language model: loading it, running it and scoring responses with it."""

import os

# Huge pages for large CPU tensors, which otherwise fault in 4 kB at a time whenever they are
# made. torch reads this at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
