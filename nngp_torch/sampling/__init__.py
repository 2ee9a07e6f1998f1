"""What does happen: finite networks, drawn in chunks."""
