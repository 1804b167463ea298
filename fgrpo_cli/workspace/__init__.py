"""A workspace: its params.yaml, its cache, and bringing its jobs up to date."""
