"""What each of a policy's columns holds."""

import numpy as np
from msgspec import Struct

from denband.features.vectors import STORED
from denband.models.explanations import Name
from denband.policies.policy import Floats


class Columns(Struct, frozen=True, gc=False):
    """The policy's width, and the run of columns in it that plain lists fill."""

    width: int = 0
    list_start: int = 0
    list_length: int = 0

    def holds(self, matrix: Floats | None) -> bool:
        """Whether these plain lists have columns."""
        return matrix is not None and matrix.shape[1] == self.list_length

    def fits(self, features: object) -> bool:
        """The same for one arm's stored features."""
        return type(features) is bytes and len(features) == self.list_length * STORED.itemsize

    def rows(self, count: int, matrix: Floats | None) -> Floats:
        """Rows of zeros but for the plain lists, if those have columns."""
        rows = np.zeros((count, self.width))
        if self.holds(matrix):
            rows[:, self.list_start : self.list_start + self.list_length] = matrix
        return rows

    def place(self, column: int) -> int:
        """A column's place among those that are not the list's."""
        return column if column < self.list_start else column - self.list_length

    def column(self, place: int) -> int:
        """The inverse of `place`."""
        return place if place < self.list_start else place + self.list_length

    def name(self, column: int, names: list[Name]) -> Name:
        """`names` are those of the columns that are not the list's."""
        in_list = column - self.list_start
        if 0 <= in_list < self.list_length:
            return Name(feature := f"features[{in_list}]", subject=f"arms high in {feature}")
        return names[self.place(column)]
