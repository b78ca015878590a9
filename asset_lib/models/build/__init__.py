"""Builds one model in the destination, or finds that it is up to date. A file for each materialization."""
