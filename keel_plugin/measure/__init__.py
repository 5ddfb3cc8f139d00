"""Whether memory helps: the holdout, the report and task streams."""
