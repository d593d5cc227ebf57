"""One stored arm, opened for learning or explaining, and the names of its crosses."""

from functools import cached_property

from denband.features.item import Item
from denband.features.keys import identity
from denband.features.objects import term_names
from denband.features.stored import StoredFeatures, to_json_values
from denband.features.terms import NUMBER, Terms, joined
from denband.models.crosses import factors as roles
from denband.models.crosses.table import Record, Records
from denband.models.explanations import Name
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
        self.ids = identity(arm)
        own = Item.from_stored(features)
        self.terms, self.numbers = joined((context.item.terms, own.terms), (context.item.numbers, own.numbers))

    @property
    def context_terms(self) -> Terms:
        return self.terms[: len(self.context.item.terms) // self.terms.itemsize]

    def cross_name(self, factor: Record, partner: Record, joins: Records) -> Name:
        names = [*self._factor_names(factor, joins), *self._factor_names(partner, joins)]
        subject, audience = (tuple(self._factor_names(each, joins, plain=True)) for each in (factor, partner))
        return Name(" × ".join(names) or "constant", " and ".join(subject), audience)

    @cached_property
    def _term_names(self) -> list[str]:
        if isinstance(self.features, bytes):
            return [*self.context.names, "features"]
        return [*self.context.names, f"id={self.arm}", *term_names(to_json_values(self.features) or {}, "features")]

    @cached_property
    def _plain_names(self) -> list[str]:
        """Without the object that each term is in."""
        of_context = [name.removeprefix("context.") for name in self.context.names]
        of_arm = self._term_names[len(of_context) :]
        if isinstance(self.features, bytes):
            return [*of_context, *of_arm]
        return [*of_context, self.arm, *(name.removeprefix("features.") for name in of_arm[1:])]

    def _factor_names(self, factor: Record, joins: Records, *, plain: bool = False) -> list[str]:
        """One name, but none for the constant and several for a join."""
        names, part = self._plain_names if plain else self._term_names, int(factor["part"])
        name = names[int(factor["term"])]
        match factor["role"]:
            case roles.CONSTANT:
                return []
            case roles.JOIN:
                return self._join_names(joins[part], names)
            case roles.MATCH if plain:
                name = f"{_feature_of(name)} matching the context's {_feature_of(names[part])}"
            case roles.MATCH:
                name = f"{_feature_of(name)} = {_feature_of(names[part])}"
            case roles.SLOT:
                name = step_name(part)
            case roles.KNOT:
                name = f"{name} ({_KNOT_NAMES[part]})" if plain else f"{name}[{_KNOT_NAMES[part]}]"
            case roles.SCALAR | roles.RANK if plain:
                name = f"higher {name}"
            case roles.PRODUCT:
                name = f"{name} · {names[part]}"
            case roles.SKETCHED:
                name = f"{name}[sketch {part}]"
            case roles.COORDINATE | roles.LONG_COORDINATE:
                name = f"{name}[{part}]"
        return [name]

    def _join_names(self, join: Record, term_names: list[str]) -> list[str]:
        names, terms = [], self.context_terms
        for feature, kind, cut in zip(
            *(join[part][: join["size"]] for part in ("features", "kinds", "cuts")), strict=True
        ):
            for at in ((terms["feature"] == feature) & (terms["kind"] == kind)).nonzero()[0].tolist():
                side = f"{'>' if terms['value'][at] > cut else '≤'}{cut:g}" if kind == NUMBER else ""
                names.append(term_names[at] + side)
        return sorted(names)


def _feature_of(term_name: str) -> str:
    return term_name.partition("=")[0].partition("~")[0]
