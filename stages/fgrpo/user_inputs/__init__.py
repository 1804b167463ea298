"""The files, databases and packages that a user's code reads."""
