"""The retrieval benchmark. Run `python -m retrieval --help` from the repository's root."""
