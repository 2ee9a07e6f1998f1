"""The figure of `recurrent`."""

from collections.abc import Iterator

from nngp_torch.lab import Tables
from nngp_torch.lab.style import Plot, legend, palette, panels, points, prediction


def plot(tables: Tables) -> Iterator[Plot]:
    figure, axes = panels(4, 2, size=(3.8, 3.0))
    width = tables["time_kernel"]["width"].max()
    times, spread = (
        t[t["width"] == width] for t in (tables["time_kernel"], tables["fluctuations"])
    )
    last = times["t"].max()
    for axis, (kind, rows), colour in zip(axes, times.groupby("weights"), palette()):
        grid = rows.pivot(index="t", columns="s", values="estimate")
        image = axis.pcolormesh(
            grid.columns,
            grid.index,
            grid,
            vmin=min(0, times["estimate"].min()),
            vmax=times["estimate"].max(),
        )
        figure.colorbar(image, ax=axis)
        axis.set(title=f"$K^{{t,s}}$, {kind}, $N = {width}$", xlabel="step $s$", ylabel="step $t$")
        rows = rows[rows["t"] == last]
        prediction(axes[2], rows["s"], rows["theory"], colour)
        points(axes[2], rows["s"], rows, color=colour, linestyle="", label=kind)
        rows = spread[spread["quantity"].str.endswith(f" {kind}")]
        points(axes[3], rows["layer"], rows, color=colour, linestyle="")
    axes[2].set(xlabel="step $s$", ylabel=f"$K^{{{last},s}}$")
    axes[3].set(xlabel="step $t$", ylabel=r"$N \, \mathrm{Var}\, K^{t,t} / K_\infty^2$")
    legend(figure, {"--": "limit"})
    yield Plot(
        "recurrent",
        figure,
        "Sampled kernels between times; their last row against the limit; and the "
        "finite-width fluctuations.",
    )
