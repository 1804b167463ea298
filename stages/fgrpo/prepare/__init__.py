"""The prepare stage: from data sets to prompts and golds."""
