"""The ways in which an agent uses keel."""
