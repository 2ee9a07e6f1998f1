"""The paper's field theory: the action, its saddles and large deviations."""
