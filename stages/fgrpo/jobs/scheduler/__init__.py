"""Running stale jobs side by side: on this machine's cores and GPUs, or on Slurm."""
