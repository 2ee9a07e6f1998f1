"""Which estimates are worth drawing on logarithmic axes."""

import pandas as pd

_LEAST_STANDARD_ERRORS = 4


def is_clear_of_zero(rows: pd.DataFrame) -> pd.Series:
    return rows["estimate"].abs() > _LEAST_STANDARD_ERRORS * rows["stderr"]
