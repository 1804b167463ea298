"""Running one job, on its ranks."""
