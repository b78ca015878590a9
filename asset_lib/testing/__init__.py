"""What the author of a destination needs to test it: `behaviour`, and the pytest `plugin` that it runs with."""
