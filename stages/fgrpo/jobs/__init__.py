"""From settings to jobs, and from a job to published artifacts."""
