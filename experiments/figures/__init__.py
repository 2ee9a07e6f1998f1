"""Each experiment's figures, drawn from its tables."""
