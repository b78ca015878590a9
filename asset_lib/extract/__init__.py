"""From what a resource yields to normalized rows that are ready to commit."""
