"""One stored arm, opened for learning or explaining, and the names of its crosses."""

from functools import cached_property

from denband.features.item import Item
from denband.features.keys import identities
from denband.features.objects import term_names
from denband.features.stored import StoredFeatures, to_json_values
from denband.features.terms import NUMBER, Terms, joined
from denband.models.crosses import factors as roles
from denband.models.crosses.table import Record, Records
from denband.models.positions import step_name

_KNOT_NAMES = ("lowest", "low", "below the middle", "above the middle", "high", "highest")


class ShownContext:
    """A stored context, opened once for all the arms that were shown in it."""

    def __init__(self, stored: StoredFeatures) -> None:
        self.stored = stored
        self.item = Item.from_stored(stored)

    @cached_property
    def names(self) -> list[str]:
        return ["", *term_names(to_json_values(self.stored) or {}, "context")]


class Shown:
    def __init__(self, arm: str, features: StoredFeatures, context: ShownContext) -> None:
        self.arm, self.features, self.context = arm, features, context
        self.ids = identities((arm,))
        own = Item.from_stored(features)
        self.terms, self.numbers = joined((context.item.terms, own.terms), (context.item.numbers, own.numbers))

    @property
    def context_terms(self) -> Terms:
        return self.terms[: len(self.context.item.terms) // self.terms.itemsize]

    def cross_name(self, factor: Record, partner: Record, joins: Records) -> str:
        names = self._factor_name(factor, joins), self._factor_name(partner, joins)
        return " × ".join(filter(None, names)) or "constant"

    @cached_property
    def _term_names(self) -> list[str]:
        if isinstance(self.features, bytes):
            return [*self.context.names, "features"]
        return [*self.context.names, f"id={self.arm}", *term_names(to_json_values(self.features) or {}, "features")]

    def _factor_name(self, factor: Record, joins: Records) -> str:
        names, part = self._term_names, int(factor["part"])
        name = names[int(factor["term"])]
        match factor["role"]:
            case roles.CONSTANT:
                return ""
            case roles.JOIN:
                return self._join_name(joins[part])
            case roles.MATCH:
                return f"{_feature_of(name)} = {_feature_of(names[part])}"
            case roles.SLOT:
                return step_name(part)
            case roles.KNOT:
                return f"{name}[{_KNOT_NAMES[part]}]"
            case roles.PRODUCT:
                return f"{name} · {names[part]}"
            case roles.SKETCHED:
                return f"{name}[sketch {part}]"
            case roles.COORDINATE | roles.LONG_COORDINATE:
                return f"{name}[{part}]"
        return name

    def _join_name(self, join: Record) -> str:
        names, terms = [], self.context_terms
        for feature, kind, cut in zip(
            *(join[part][: join["size"]] for part in ("features", "kinds", "cuts")), strict=True
        ):
            for at in ((terms["feature"] == feature) & (terms["kind"] == kind)).nonzero()[0].tolist():
                side = f"{'>' if terms['value'][at] > cut else '≤'}{cut:g}" if kind == NUMBER else ""
                names.append(self.context.names[at] + side)
        return " × ".join(sorted(names))


def _feature_of(term_name: str) -> str:
    return term_name.partition("=")[0].partition("~")[0]
