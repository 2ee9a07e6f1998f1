"""The commands `nngp` and `nngp-report`, and what they print."""

from .commands import main, report_main

__all__ = ["main", "report_main"]
