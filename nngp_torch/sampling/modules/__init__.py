"""Drawing users' modules: from their graphs where those can be read, and else by building them."""
