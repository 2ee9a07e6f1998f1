"""How rounding passes through the rules, and what is done where it would exceed the accuracy."""
