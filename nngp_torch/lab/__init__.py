"""Running it: command line, configs, data, run folders and reports."""

from typing import TYPE_CHECKING

from ..lazy import lazy_names

if TYPE_CHECKING:
    from ..stats.verdicts import Verdict as Verdict
    from .experiment import Experiment as Experiment
    from .experiment import Findings as Findings
    from .experiment import Study as Study
    from .results import load as load
    from .style import Plot as Plot
    from .style import panels as panels

__all__, __getattr__ = lazy_names(
    __name__,
    {
        "..stats.verdicts": ["Verdict"],
        ".experiment": ["Experiment", "Findings", "Study"],
        ".results": ["load"],
        ".style": ["Plot", "panels"],
    },
)
