"""The samplers, and the protocol that they share."""
