"""Choices and limits that the library and the command line share."""

METHODS = ("auto", "conditional", "weights")
DTYPES = ("auto", "float32", "float64")
MAX_DEPTH = 100_000
MAX_WIDTH = 10**9
MAX_DRAWS = 10**12
MAX_SEED = 2**128 - 1
ACTIVATIONS = (
    *("identity", "relu", "leaky_relu", "abs", "sign", "erf", "gelu", "sin", "cos"),
    *("tanh", "sigmoid", "silu", "softplus", "elu", "selu", "hardtanh"),
)
SLOWER_SAMPLING = "Sampling is slower"  # how the warning about a module's fallback begins
