"""Tables on stdout, and progress on stderr."""
