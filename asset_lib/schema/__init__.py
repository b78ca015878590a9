"""What tables hold: names, types, declarations, contracts, and how they evolve."""
