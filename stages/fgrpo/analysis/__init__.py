"""What training forgot: the rare set, drift, the simulation and inspection."""
