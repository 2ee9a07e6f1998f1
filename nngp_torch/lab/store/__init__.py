"""The files of a run or a sweep: writing them safely, checking them, and reading them back."""
