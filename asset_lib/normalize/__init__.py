"""Turns records and Arrow data into flat, exactly typed columns."""
