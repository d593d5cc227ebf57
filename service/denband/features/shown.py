"""One stored arm, opened for learning or explaining."""

from functools import cached_property

from denband.features.item import parsed
from denband.features.layout import NO_CONTEXT, Context, arm_names, arm_terms, context_names
from denband.features.packing import Stored
from denband.features.vectors import stacked


class Shown:
    def __init__(self, stored: Stored) -> None:
        self._stored = arm, features, context = stored
        item = parsed(features)
        self.context = Context(context) if context else NO_CONTEXT
        self.matrix = stacked([item.vector]) if item.vector else None
        self.terms = arm_terms([arm], [item], self.matrix, self.context)

    def name(self, arm_term: int, context_term: int) -> str:
        """What a cross is called."""
        return " × ".join(filter(None, (self._names[0][arm_term], self._names[1][context_term]))) or "constant"

    @cached_property
    def _names(self) -> tuple[list[str], list[str]]:
        arm, features, context = self._stored
        return arm_names(arm, features, self.context), context_names(context, self.context)
