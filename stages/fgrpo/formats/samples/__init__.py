"""The samples that other tools log, as `compare` and `eval --responses` both read them."""
