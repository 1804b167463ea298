"""The HTML report, and the figures and tables that are stored beside it."""
