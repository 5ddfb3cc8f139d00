"""The reviewers. They propose, and the gate decides."""
