"""One run of one resource: its starting point, its commits and our own tables."""
