"""Runs data tests on stored tables, and unit tests on given rows."""
