"""The compare stage: from several runs' counts to tests, tables and a report."""
