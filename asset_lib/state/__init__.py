"""The records that a dataset keeps of itself, each with its stored format."""
