"""Saved figures, condensed verdicts and `report.html`."""
