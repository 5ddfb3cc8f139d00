"""The files that keel reads and writes."""
