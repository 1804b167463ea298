"""Rows from a table of the user's, whichever kind of file holds it."""
