"""Makes one group what it would have been without some decisions.

Each step can be repeated, and the group's mark says which comes next, so any worker can finish what another began.

1. The group is marked. Its log is then not trimmed, late events wait, and waiting decisions that match are removed.
2. The log is learned again aside, from a base and without those that match, while the old ensemble serves and learns.
3. One transaction puts the new ensemble in the place of the old.
4. The decisions are cleared from the log, and the mark is removed.
"""

from collections.abc import Callable
from contextlib import suppress
from math import inf

from msgspec import structs

from denband.errors import NotFoundError, UnreadableStateError
from denband.serving.events.pointers import retract_pointers
from denband.serving.pacing import Turn
from denband.serving.state import Transaction, bases, log, schedule, summaries
from denband.serving.state.groups import HEADER, PROGRESS, Header, Progress
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placements
from denband.serving.state.retractions import MARK, Criteria, Mark
from denband.serving.train import publishing
from denband.serving.train.ensembles import Ensembles
from denband.serving.undo.replaying import Replay
from denband.serving.undo.scrubbing import GroupChangedError, Scrubber
from denband.serving.undo.surveying import Survey, survey_log
from denband.store.interface import Store


class GroupRetraction:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        ensembles: Ensembles,
        keys: GroupKeys,
        turn: Turn,
        report: Callable[[int], None] = lambda nbytes: None,
    ) -> None:
        """`report` is told of each record that has been learned again."""
        self._store, self._placements, self._ensembles, self._keys = store, placements, ensembles, keys
        self._turn, self._report = turn, report

    async def begin(self, criteria: Criteria) -> None:
        """Mark the group, once any other retraction of it is finished."""
        keys = self._keys
        while True:
            stored_header, header, mark = await self._read()
            if mark and mark.criteria == criteria:
                return
            if mark:
                await self.finish()
                continue
            marking = [HEADER.put(keys, structs.replace(header, retracting=True)), MARK.put(keys, Mark(criteria))]
            if await self._store.run([HEADER.require(keys, stored_header), *marking, schedule.wake(keys)]) is not None:
                return

    async def finish(self) -> Survey | None:
        """Do what the group's mark asks for. Returns what was found, unless it had all been unlearned before."""
        survey = None
        while True:
            stored_header, header, mark = await self._read()
            if mark is None:
                return survey
            scrubber = Scrubber(self._store, self._keys, stored_header, self._turn)
            with suppress(GroupChangedError):
                if mark.reach is not None:
                    await self._clear(scrubber, header, mark, mark.reach)
                    continue
                try:
                    await scrubber.clear_waiting(mark.criteria.match)
                    survey = await survey_log(self._store, self._keys, mark.criteria, self._turn)
                    if survey.has_work(mark.criteria):
                        await self._unlearn(scrubber, stored_header, mark.criteria, survey)
                    else:
                        await scrubber.clear_arrivals(mark.criteria.match)
                        await scrubber.write(self._unmarking(header), durable=True)
                except UnreadableStateError:
                    # Some bases may already lack the decisions that now stay.
                    await scrubber.write([bases.erase(self._keys), *self._unmarking(header)])
                    raise

    async def _read(self) -> tuple[bytes, Header, Mark | None]:
        stored_header, stored_mark = await self._store.read(HEADER.get(self._keys), MARK.get(self._keys))
        if stored_header is None:
            raise NotFoundError("there is no such group")
        header = HEADER.decode(stored_header)
        return stored_header, header, MARK.decode(stored_mark) if header.retracting else None

    def _unmarking(self, header: Header) -> Transaction:
        keys = self._keys
        return [MARK.delete(keys), HEADER.put(keys, structs.replace(header, retracting=False)), schedule.wake(keys)]

    async def _clear(self, scrubber: Scrubber, header: Header, mark: Mark, reach: int) -> None:
        progress, window = await self._progress(), self._placements.settings(self._keys.placement).longest_window
        await retract_pointers(self._store, self._keys, mark.criteria.match, window, self._turn)
        await scrubber.clear_log(progress.log_end, mark.criteria.match, learned_to=reach)
        await scrubber.clear_arrivals(mark.criteria.match)
        await scrubber.clear_imports(reach, is_anew=mark.is_anew)
        await scrubber.write(self._unmarking(header), durable=True)

    async def _progress(self) -> Progress:
        progress = await PROGRESS.read(self._store, self._keys)
        if progress is None:
            raise GroupChangedError
        return progress

    async def _unlearn(self, scrubber: Scrubber, stored_header: bytes, criteria: Criteria, survey: Survey) -> None:
        anew = survey.starts_anew(criteria)
        replay = await self._starting(survey, 0 if anew else survey.first or 0)
        start = replay.ensemble.offset
        if anew:
            await replay.start_anew()
        for base in survey.bases:
            if base.offset > start:
                await replay.advance(base.offset, criteria.match, self._report)
                await scrubber.write(await replay.as_base())
        mark = Mark(criteria, survey.bases[0].offset if survey.bases else start, anew)
        while True:
            progress = await self._progress()
            await replay.advance(progress.log_end, criteria.match, self._report)
            keeps_nothing = start == 0 and replay.kept.decisions == 0
            takes_all = anew or (keeps_nothing and criteria.match_all_through(-inf))
            if await self._replace(stored_header, replay, progress, mark, takes_all):
                return

    async def _starting(self, survey: Survey, offset: int) -> Replay:
        """From the last base before this offset; failing that, from the first after it, or from the present."""
        store, keys = self._store, self._keys
        if base := survey.base_before(offset) or next(iter(survey.bases), None):
            await self._placements.sync()
            return await Replay.from_base(
                store, keys, self._placements.get(keys.placement), survey.group, base, self._turn
            )
        async with self._ensembles.reading(keys) as ensemble:
            replay = await Replay.from_copy(store, keys, ensemble, self._turn)
        replay.rewrites += await replay.as_base()
        return replay

    async def _replace(
        self, stored_header: bytes, replay: Replay, learned: Progress, mark: Mark, takes_all: bool
    ) -> bool:
        """False if the replay must go on first. `learned` is the progress as of the replay's offset."""
        store, keys, ensemble = self._store, self._keys, replay.ensemble
        counted = self._recounted(learned, learned, replay, takes_all)
        publishing.count_into(ensemble.summary, counted)
        writes = await publishing.replacement(keys, HEADER.decode(stored_header).renewed(), ensemble)
        writes += [*replay.rewrites, *replay.as_shelf()]
        checked_to = ensemble.offset
        # The old ensemble's learner goes on logging. That stops the transaction, but seldom makes the new one void.
        async with self._ensembles.lock(keys):
            while True:
                header, stored_progress, listed = await store.read(
                    HEADER.get(keys), PROGRESS.get(keys), summaries.get(keys)
                )
                if header != stored_header:
                    raise GroupChangedError
                latest = PROGRESS.decode(stored_progress)
                tail = [record async for record in log.stored_records(store, keys, checked_to, latest.log_end)]
                if any(mark.criteria.match(each) for record in tail for each in record.settled):
                    return False
                checked_to, progress = latest.log_end, self._recounted(latest, learned, replay, takes_all)
                progress.retracted = summaries.decode(listed[0]).retracted_in(ensemble.summary)
                conditions = [
                    HEADER.require(keys, stored_header),
                    PROGRESS.require(keys, stored_progress),
                    summaries.require(keys, listed[0]),
                ]
                summary = structs.replace(ensemble.summary, retracted=progress.retracted)
                counts = [PROGRESS.put(keys, progress), *summaries.replace(keys, summary), MARK.put(keys, mark)]
                if await store.run([*conditions, *writes, *counts], durable=True) is not None:
                    return True

    def _recounted(self, progress: Progress, learned: Progress, replay: Replay, takes_all: bool) -> Progress:
        """Dropped decisions leave no trace but their count, so that goes only with all the past. A pool counts none."""
        if self._keys.is_pool:
            return structs.replace(progress)
        decisions, answered, dropped = replay.left_out.decisions, replay.left_out.answered, 0
        if takes_all:
            decisions, answered = learned.decisions - replay.kept.decisions, learned.answered - replay.kept.answered
            dropped = learned.dropped
        return structs.replace(
            progress,
            decisions=progress.decisions - decisions,
            answered=max(progress.answered - answered, 0),
            dropped=progress.dropped - dropped,
        )
