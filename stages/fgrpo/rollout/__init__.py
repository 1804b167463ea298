"""The rollout stage: from prompts to stored samples."""
