"""The eval stage: from samples to verdicts, counts and pass@k."""
