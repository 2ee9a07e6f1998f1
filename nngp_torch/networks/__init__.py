"""What is studied: architectures and activations."""
