"""A log file as a stream of checked decisions."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from denband import limits
from denband.errors import InvalidInputError
from denband.features.item import BARE, Item, Registered
from denband.features.offer import Offer
from denband.logs import open_bandit, values
from denband.logs.columns import CONTEXT, Columns, check_roles
from denband.logs.items import read_items
from denband.logs.records import BadFileError, BadRowError, LeftOut, Record
from denband.logs.row import MissingReward, Row
from denband.logs.sources import Source, no_column
from denband.logs.spellings import Spellings
from denband.logs.table import is_summary
from denband.logs.times import Dates, Times
from denband.logs.weights import Weights
from denband.selection.constraints import Constraints, constraints_of
from denband.selection.logged import Logged

DEFAULT_GROUP = "default"
# Each has a report of its own. A placement may have had several sets of events.
MOST_EVENTS = 8 * limits.EVENTS


class Options(Struct, frozen=True):
    """How to read what a file leaves open."""

    columns: dict[str, str] = {}
    items: Path | None = None
    placement: str | None = None
    missing_reward: MissingReward = None
    dates: Dates | None = None
    skip_bad_rows: bool = False


class LoggedDecision(Struct, gc=False):
    line: int
    # Among the file's decisions, from 1.
    number: int
    time: float | None
    group: str
    offer: Offer
    logged: Logged
    # The places of the shown arms in the offer, and their rewards, from `first_slot` on.
    shown: list[int]
    rewards: list[float | None]
    first_slot: int
    # The offer holds only the shown arms.
    partial: bool
    constraints: Constraints | None
    # How many decisions it stands for in a log that was thinned, and how many times it is learned.
    weight: float
    repeats: int
    # Each event's rewards, of which `rewards` are the weighted sums.
    events: dict[str, list[float | None]] = {}


class Log:
    """Can be read more than once. After a reading, `notes` says what was assumed or left out."""

    def __init__(self, path: Path, options: Options | None = None) -> None:
        self.options = options = options or Options()
        check_roles(options.columns)
        self.source = Source(path, lambda names: Columns(names, options.columns).lacking(), has_totals=True)
        self._columns = lru_cache(256)(self._checked_columns)
        self._placement = options.placement
        self._counts: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}
        self._notes: dict[str, str] = {}
        self._event_names: set[str] = set()
        self._spellings = Spellings()
        self._times, self._weights = Times(options.dates), Weights()
        beside = path.with_name(open_bandit.ITEMS_FILE)
        items = options.items or (beside if beside.is_file() else None)
        self.name = _name_of(path)
        self.files = [path, items] if items else [path]
        self._features = read_items(items) if items else {}
        self._items = Registered({arm: Item.of(features, "features") for arm, features in self._features.items()})
        if items:
            self._notes["items"] = f"Features of {len(self._items):,} items came from {_name_of(items)}."

    def __iter__(self) -> Iterator[LoggedDecision]:
        self._counts.clear()
        self._times, self._weights = Times(self.options.dates), Weights()
        found = 0
        for line, record in self.source:
            try:
                decision = self._read_record(line, found + 1, record)
            except BadRowError as error:
                if not self.options.skip_bad_rows:
                    raise
                self._notes.setdefault("bad", f"The first bad row: {error}.")
                self._counts["Rows skipped as bad"] += 1
                continue
            if decision:
                found += 1
                yield decision
        if not found:
            raise BadFileError(str(self.source.path), " ".join(["holds no decisions.", *self.notes()]))

    def notes(self) -> list[str]:
        first = {what: f", from {self.source.place(line)}" for what, line in self._first_lines.items()}
        counts = [f"{what}: {count:,}{first.get(what, '')}." for what, count in self._counts.items()]
        assumed = self._times.notes | self._notes
        return [*counts, *self._weights.notes(), *assumed.values(), *self._spellings.notes.values()]

    def _read_record(
        self, line: int, number: int, record: Record | LeftOut | InvalidInputError
    ) -> LoggedDecision | None:
        if isinstance(record, InvalidInputError):
            raise self.source.error(line, record.field, record.cause)
        if isinstance(record, LeftOut):
            self._counts[record.what] += 1
            self._first_lines.setdefault(record.what, line)
            return None
        columns = None
        try:
            if open_bandit.recognised(record):
                record = open_bandit.translated(record, self._features)
            columns = self._columns(tuple(record))
            row = Row(record, columns)
            if not self._in_placement(row):
                self._counts["Rows of other placements, left out"] += 1
                return None
            if row.get("revised", values.number):
                self._counts["Rows that only add late events to an earlier row, if the file has that"] += 1
                return None
            return self._decision(line, number, row)
        except BadFileError:
            raise
        except InvalidInputError as error:
            raise self.source.error(line, columns.named(error.field) if columns else error.field, error.cause) from None

    def _decision(self, line: int, number: int, row: Row) -> LoggedDecision:
        logged = row.logged()
        candidates, context = row.candidates(), row.context()
        offer = Offer(candidates, context, self._items or None) if candidates else self._every_arm_in(context)
        shown = logged.locate(offer.ids)[0]
        rewards, events = self._outcomes(row, len(shown))
        if None in rewards:
            self._counts["Slots dropped for want of a reward"] += rewards.count(None)
        position = row.get("position", values.position)
        first_slot = position or 0
        if first_slot + len(shown) > min(len(offer.ids), limits.SLOTS):
            raise InvalidInputError("position", f"lies beyond what {len(offer.ids)} candidates can fill")
        time = row.get("time", self._times.read)
        group = row.get("group", values.name) or DEFAULT_GROUP
        partial = bool(row.get("partial", values.number))
        # A row with a position does not say how long its slate was. A partial one is not scored, so needs no rules.
        rules = None if partial else row.rules(offer.ids, len(shown) if position is None else limits.SLOTS)
        constraints = constraints_of(rules, offer) if rules else None
        weight = row.get("pdrop", values.weight_of_pdrop) or 1.0
        repeats = self._weights.add(weight, rewards)
        self._spellings.add("arm", offer.ids[shown[0]])
        self._spellings.add("group", group)
        self._spellings.add_features("value of context", context or {})
        return LoggedDecision(
            line,
            number,
            time,
            group,
            offer,
            logged,
            shown,
            rewards,
            first_slot,
            partial,
            constraints,
            weight,
            repeats,
            events,
        )

    def _outcomes(self, row: Row, slots: int) -> tuple[list[float | None], dict[str, list[float | None]]]:
        """As the row's last revision has them."""
        if row.events(slots) and self._revisions:
            row = self._revisions.get(row.identity(), row)
        events = row.events(slots)
        if len(names := self._event_names | events.keys()) > MOST_EVENTS:
            raise InvalidInputError("events", f"brings the file to over {MOST_EVENTS} events, the limit")
        self._event_names = names
        return row.rewards(slots, self.options.missing_reward), events

    def _checked_columns(self, names: tuple[str, ...]) -> Columns:
        columns = Columns(names, self.options.columns)
        if lacking := columns.lacking():
            raise InvalidInputError("", no_column(lacking[0], list(names)))
        for role in self.options.columns.keys() - columns.roles.keys():
            self._notes[role] = f"Some or all rows have no column {self.options.columns[role]!r} for the {role}."
        if columns.has_costs:
            self._notes["cost"] = "The log gives costs, so less is better: each reward is minus the cost."
        elif columns.takes_cost_as_reward():
            self._notes["cost"] = (
                "A cost was taken as the reward, so the highest wins. For the lowest: --column cost=NAME."
            )
        if capitals := [name for name in columns.context.values() if name.startswith(CONTEXT.upper())]:
            self._notes["case"] = f"Features keep their letter case, as in {capitals[0]}. Requests must use the same."
        if columns.unused:
            unused = ", ".join(columns.unused)
            self._notes.setdefault("unused", f"Columns not used: {unused}. To use one: --column context.NAME=COLUMN.")
        return columns

    def _in_placement(self, row: Row) -> bool:
        placement = row.get("placement", values.name)
        self._placement = self._placement or placement
        if placement is None or placement == self._placement:
            return True
        if self.options.placement is None:
            cause = f"holds the placements {self._placement!r} and {placement!r}; choose one with --placement"
            raise BadFileError(str(self.source.path), cause)
        return False

    def _rows_again(self) -> Iterator[Row]:
        """The main reading reports bad rows."""
        for _, record in copy(self.source):
            with suppress(InvalidInputError):
                if isinstance(record, dict) and self._in_placement(row := Row(record, self._columns(tuple(record)))):
                    yield row

    @cached_property
    def _revisions(self) -> dict[tuple[str | None, str | None], Row]:
        """A later export revises the rows whose late events have come since. This reads the file once more."""
        revisions = {}
        for row in self._rows_again():
            with suppress(InvalidInputError):
                if row.get("revised", values.number):
                    revisions[row.identity()] = row
        return revisions

    def _every_arm_in(self, context: dict[str, Any] | None) -> Offer:
        item = Item.of(context, "context")
        return self._every_arm if item.terms == BARE.terms else self._every_arm.in_context(item)

    @cached_property
    def _every_arm(self) -> Offer:
        """For rows that list no candidates. This reads the file once more."""
        arms: set[str] = set()
        for row in self._rows_again():
            with suppress(InvalidInputError):
                logged = row.logged()
                arms.update(map(str, logged.arms or [str(logged.arm)]))
            if len(arms) > limits.CANDIDATES:
                cause = f"shows more than {limits.CANDIDATES:,} arms, so each row must list its `candidates`"
                raise BadFileError(str(self.source.path), cause)
        self._notes["arms"] = f"Rows without `candidates` were offered all {len(arms):,} arms that the file shows."
        if totals := sorted(filter(is_summary, arms)):
            self._notes["totals"] = f"{totals[0]!r} was taken for an arm. If its rows are sums of others, remove them."
        try:
            return Offer(sorted(arms), None, self._items or None)
        except InvalidInputError as error:
            raise BadFileError(str(self.source.path), f"its arms cannot be offered together: {error}") from None


def _name_of(path: Path) -> str:
    """A file's name need not be valid Unicode, but a report must be."""
    return os.fsencode(path.name).decode(errors="replace")
