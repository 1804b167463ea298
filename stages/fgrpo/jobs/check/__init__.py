"""What a plan needs and costs, found out before its long jobs start."""
