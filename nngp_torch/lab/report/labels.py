"""Config keys, columns and quantities in words and symbols."""

import re

from ..legends import kept_in_legends
from ..style import plain

# The words and the symbol of each.
_KEYS = {
    "width": ("width", "N"),
    "layer": ("layer", r"\ell"),
    "n": ("the layer's width", r"n_\ell"),
    "sum_inverse_width": ("sum of inverse widths", r"\Sigma_\ell\, 1/n_\ell"),
    "train_size": ("training inputs", ""),
    "network.depth": ("depth", "L"),
    "network.weight_var": ("weight variance", r"\sigma_w^2"),
    "network.bias_var": ("bias variance", r"\sigma_b^2"),
    "network.ratios": ("width ratios", ""),
    "network.weights": ("law of the weights", ""),
    "data": ("inputs", ""),
    "data.points": ("inputs", "P"),
    "experiment.noise_var": ("noise variance", ""),
}
_QUANTITIES = {
    "kernel_rms_error": ("kernel error", r"RMS of $\|K - K_\infty\| \,/\, \|K_\infty\|$"),
    "kernel_spread": ("kernel's spread", r"RMS of $\|K - \mathbb{E}K\| \,/\, \|\mathbb{E}K\|$"),
    "kernel_bias": ("bias of the mean kernel", "relative bias"),
    "excess_kurtosis": ("excess kurtosis", r"$\mathbb{E}\,h^4 / (\mathbb{E}\,h^2)^2 - 3$"),
    "neuron_dependence": ("dependence between neurons", r"normalised Cov$(h_i^2, h_j^2)$"),
    "layer_dependence": (
        "dependence between layers",
        r"normalised Cov$(h_\ell^2, h_{\ell-1}^2)$",
    ),
    "characteristic_real_gap": ("characteristic function", r"Re $Z - Z_\infty$"),
    "characteristic_imaginary": ("characteristic function's imaginary part", "Im $Z$"),
    "orders.kernel_bias": ("bias of the mean kernel", ""),
    "shift_remainder": ("remainder of the mean's shift", ""),
    "covariance_remainder": ("remainder of the variances", ""),
    "prediction_rms_distance": ("distance from the limit's mean", ""),
    "log_z_over_n": ("generating function", r"$\log Z \,/\, N$"),
    "atom": ("probability of a zero readout", ""),
    "dead": ("share of dead networks", ""),
    "chi": ("slope at the fixed point", r"$\chi_1$"),
    "variance_depth": ("variance depth", r"$\xi_q$"),
    "correlation_depth": ("correlation depth", r"$\xi_c$"),
    "critical_weight_var": ("critical weight variance", r"$\sigma_w^2$"),
    "ntk_diagonal": ("mean diagonal of the NTK", r"$\Theta_{\mu\mu}$"),
    "ntk_spread": ("relative spread of the NTK", r"$\mathrm{sd}\,\Theta / \Theta$"),
    "squared_gradient": ("mean squared gradient", r"$G^\ell$"),
    "jacobian.mean": ("Jacobian's mean eigenvalue", ""),
    "jacobian.relative variance": ("eigenvalues' relative variance", ""),
    "universality.error": ("kernel error", ""),
    "proportional.distance": ("distance from the sampled means", ""),
    "rmse": ("RMS error", ""),
    "mse": ("mean squared error", ""),
    "nlpd": ("negative log predictive density", ""),
    "log_kernel.mean": ("mean of log K", r"mean of $\log (K / K_\infty)$"),
    "log_kernel.variance": ("variance of log K", r"variance of $\log (K / K_\infty)$"),
    "fixed_point.variance": ("fixed variance", "$q^*$"),
    "fixed_point.correlation": ("fixed correlation", "$c^*$"),
}
_NAMED_BY_THEIR_VALUES = ("network", "network.activation", "experiment", "data", "model")
_NUMBERED = ("layer", "seed", "input")
_LABEL_WIDTH = 30  # characters that fit beside a panel


def key_words(key: str) -> str:
    if key in _KEYS:
        return _KEYS[key][0]
    if within := re.fullmatch(r"network\.layers\.([\d.]+|.*\d)(?:\.(\w+))?", key):
        position, argument = within.groups()
        of = f"{key_words(f'network.{argument}')} of " if argument else ""
        return f"{of}layer {position}"
    return key.rpartition(".")[2].replace("_", " ")


def _symbol(key: str) -> str:
    symbol = _KEYS.get(key, ("", ""))[1]
    return symbol and f"${symbol}$"


def key_label(key: str) -> str:
    """For an axis."""
    return f"{plain(key_words(key))} {_symbol(key)}".strip()


def value_text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def setting_label(key: str, value: object) -> str:
    """For a legend or a title: "L = 4", "seed 1" or "tanh"."""
    text = plain(value_text(value))
    if key == "source":
        return text.replace("_", " ").replace("gp", "Gaussian process")
    if key in _NAMED_BY_THEIR_VALUES:
        return kept_in_legends(text)
    if key in _NUMBERED:
        return f"{plain(key_words(key))} {text}"
    if _symbol(key):
        return f"{_symbol(key)} = {text}"
    joint = ": " if isinstance(value, str) else " = "
    return f"{plain(key_words(key))}{joint}{text}"


def _quantity(table: str, name: str) -> tuple[str, str]:
    words = name.replace("_", " ")
    if table == "observables":  # a user's own names
        return words, ""
    words = re.sub(r"^(mean|variance)\[(\d+)\]$", r"predictive \1 at input \2", words)
    words = re.sub(r"^rate at (.+)", r"rate of kernels at \1 times the limit", words)
    kind, comma, case = words.partition(", ")
    kind = _QUANTITIES.get(f"{table}.{kind}", (kind, ""))[0]
    fallback = (f"{kind} ({case})", plain(kind)) if comma else (words, "")
    words, symbols = _QUANTITIES.get(f"{table}.{name}") or _QUANTITIES.get(name) or fallback
    return words, "fitted exponent of $N$" if table == "scaling" else symbols


def quantity_words(table: str, name: str) -> str:
    return _quantity(table, name)[0]


def title_and_label(table: str, name: str, settings: str = "") -> tuple[str, str]:
    """For a panel, and for the axis of its values. The words go where no symbols do."""
    words, symbols = _quantity(table, name)
    if not symbols:
        return settings, plain(words, _LABEL_WIDTH)
    title = (
        words.removeprefix(f"{symbols} (").removesuffix(")") if words.startswith(symbols) else words
    )
    return "\n".join(filter(None, [plain(title), settings])), symbols


def listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
