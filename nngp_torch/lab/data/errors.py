"""The error of the data's sources and readers."""

from ...arguments import ArgumentError


class DataError(ArgumentError):
    """The data can't be read, and the key `argument` of the `data` group is the one to change."""

    def __str__(self) -> str:
        return f"{self.argument}: {self.problem}"
