"""Turns a Program into a CompiledProgram, the flat tables that a compiled engine plays."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from netsim.collectives.operation import OPS
from netsim.network.schedule import Schedule
from netsim.program.group import Call, Group, Groups, InNodeTimes
from netsim.program.program import COLLECTIVE, NO_GROUP, NO_LANE, OTHER, Program, Script
from netsim.program.tables import BEGINNING, GROUP, MEMBERSHIP, NO_JOIN, NOT_RECORDED, RANK, STEP, CompiledProgram
from netsim.program.timeline import traffic_of
from netsim.support.compiled import Records, records
from netsim.support.errors import require_at_most
from netsim.support.progress import tracked
from netsim.support.units import MAX_TIME

MAX_JOINS = 400_000_000  # operations with several needs over all ranks, at 16 bytes of memory each


class _Form(NamedTuple):
    call: Call
    is_in_node: bool


class _Calls(NamedTuple):
    """A group's collectives: their distinct `forms`, and the slice of `calls` that gives each call's form."""

    forms: list[_Form]
    first: int
    length: int


def _firsts(lengths: Any) -> np.ndarray:
    """Return the offset of each part, when parts of these lengths are laid end to end."""
    return np.cumsum(lengths, dtype=np.int64) - np.asarray(lengths, np.int64)


def _steps_of(program: Program, script: Script, compute_scale: float) -> tuple[Records, np.ndarray]:
    """Return a script's steps with a BEGINNING step appended, and the dependents of all steps in step order."""
    operations, needs = script.operations, np.diff(script.first_need)
    steps = records(len(script) + 1, STEP, kind=BEGINNING, lane=NO_LANE, join=NO_JOIN)
    own = steps[:-1]
    for name in ("bytes", "tag", "slot", "repeats", "kind"):
        own[name] = operations[name]
    own["peer"], own["needs"] = operations["peer"], needs
    own["hides_communication"] = script.hides_communication
    scaled = operations["duration"] if compute_scale == 1 else np.rint(operations["duration"] * compute_scale)
    own["duration"] = np.minimum(scaled, 2 * MAX_TIME)
    own["join"][needs > 1] = np.arange(np.count_nonzero(needs > 1))
    has_lane = operations["lane"] != NO_LANE
    own["lane"][has_lane] = np.unique(operations["lane"][has_lane], return_inverse=True)[1]
    own["traffic"] = traffic_of(program.message_dimension)
    is_call = operations["kind"] == COLLECTIVE
    for slot in np.unique(operations["slot"][is_call]).tolist():
        chosen = np.flatnonzero(is_call & (operations["slot"] == slot))
        own["call"][chosen] = np.arange(len(chosen))
        own["traffic"][chosen] = traffic_of(program.slot_dimensions[slot] if program.slot_dimensions else OTHER)

    roots = np.flatnonzero(needs == 0)
    awaited = np.append(script.needs, np.full(len(roots), len(script)))
    waiting = np.append(np.repeat(np.arange(len(script)), needs), roots)
    steps["dependents"] = np.bincount(awaited, minlength=len(steps))
    return steps, waiting[np.argsort(awaited, kind="stable")].astype(np.int32)


class Lowered:
    """A Program compiled for some places of one network, with the groups and calls that its indices stand for."""

    def __init__(
        self, program: Program, places: np.ndarray, compute_scale: float, groups: Groups, recorded: np.ndarray
    ) -> None:
        self.program, self.groups, self.network, self.recorded = program, groups, groups.network, recorded
        self._calls: list[np.ndarray] = []
        self._calls_so_far = 0
        self._calls_by_scripts: dict[tuple[int, bytes], _Calls] = {}
        self._rows_of = cache(lambda script, slot: program.scripts[script].calls(slot))
        self._forms: list[list[_Form]] = [[] for _ in groups.all]  # by group

        scripts, dependents = zip(*(_steps_of(program, each, compute_scale) for each in program.scripts), strict=True)
        steps = np.concatenate(scripts, dtype=STEP)
        steps["first_dependent"] = _firsts(steps["dependents"])
        joins, lanes = (
            np.array([each[name].max() + 1 for each in scripts], np.int64)[program.script_of_rank]
            for name in ("join", "lane")
        )
        require_at_most(int(joins.sum()), MAX_JOINS, "operations with several needs", "use fewer ranks or steps")
        ranks = records(
            program.ranks,
            RANK,
            first_step=_firsts([len(each) for each in scripts])[program.script_of_rank],
            steps=program.lengths,
            first_join=_firsts(joins),
            first_lane=_firsts(lanes),
            first_membership=np.arange(program.ranks) * len(program.membership),
            first_time=NOT_RECORDED,
            place=places,
        )
        ranks["first_time"][recorded] = _firsts(program.lengths[recorded])
        rows, memberships, form_times, calls = self._group_tables()
        for_messages = self.network.carrying(program.message_dimension)
        for view in (for_messages, *(group.network for group in groups.all)):
            view.hints.is_program[view.account] = True
        self.compiled = CompiledProgram(
            steps=steps,
            dependents=np.concatenate(dependents),
            ranks=ranks,
            memberships=memberships,
            groups=rows,
            places=np.concatenate([np.zeros(0, np.int64), *(group.places for group in groups.all)]),
            calls=np.concatenate([np.zeros(0, np.int32), *self._calls]),
            form_times=form_times,
            joins=int(joins.sum()),
            lanes=int(lanes.sum()),
            times=int(program.lengths[recorded].sum()),
            gatherings=int(calls.sum()),
            counts=sum(map(len, self._forms)),
            message_account=for_messages.account,
            schedule_of=self._schedule_of,
            on_in_node_run=self._on_in_node_run,
        )

    def _group_tables(self) -> tuple[Records, Records, np.ndarray, np.ndarray]:
        """Return the groups, the memberships, the times of each form, and how many calls each group makes."""
        program, groups = self.program, self.groups.all
        memberships = records(program.membership.T.shape, MEMBERSHIP, group=program.membership.T)
        first_forms: dict[Any, int] = {}  # by `_kind_of`
        form_times: list[list[int]] = []
        columns = np.zeros((len(groups), 4), np.int64)
        for slot, row in enumerate(program.membership):
            for number in tracked(np.unique(row[row != NO_GROUP]).tolist(), "preparing the groups"):
                group = groups[number]
                memberships["position"][group.ranks, slot] = np.arange(len(group.ranks))
                calls = self._calls_of(slot, program.script_of_rank[group.ranks])
                if not calls.length:
                    continue
                self._forms[number], kind = calls.forms, self._kind_of(group, calls)
                if kind not in first_forms:
                    first_forms[kind] = len(form_times)
                    form_times += [self._times_of(group, form) for form in calls.forms]
                columns[number] = calls.first, calls.length, first_forms[kind], group.network.account
        first_call, counts, first_form, account = columns.T
        sizes = [len(group.ranks) for group in groups]
        rows = records(
            len(groups),
            GROUP,
            first_gathering=_firsts(counts),
            first_call=first_call,
            first_form=first_form,
            first_count=_firsts([len(forms) for forms in self._forms]),
            first_place=_firsts(sizes),
            members=sizes,
            account=account,
        )
        table = np.array(form_times, np.int64).reshape(-1, len(self.network.model.fabrics))
        return rows, memberships.ravel(), table, counts

    def _calls_of(self, slot: int, scripts: np.ndarray) -> _Calls:
        """Return the calls of a group whose members have these scripts."""
        key = slot, scripts.tobytes()
        if key not in self._calls_by_scripts:
            rows = self._rows_of(int(scripts[0]), slot)
            is_exchange = rows["op"] == OPS.index("all_to_all")
            # Each rank of an all-to-all may send its own amount.
            different, which = np.unique(scripts if is_exchange.any() else scripts[:1], return_inverse=True)
            sizes = np.column_stack([self._rows_of(script, slot)["bytes"] for script in different.tolist()])
            columns = np.column_stack([rows["op"], rows["peer"], rows["tag"] * is_exchange, rows["repeats"] > 0, sizes])
            numbers: dict[tuple[int, ...], int] = {}
            order = [numbers.setdefault(row, len(numbers)) for row in map(tuple, columns.tolist())]
            forms = []
            for op, root, tag, is_in_node, *own in numbers:
                by_rank = tuple(np.array(own)[which].tolist())
                uneven = self.program.unevenness(by_rank, tag) if OPS[op] == "all_to_all" else None
                forms.append(_Form(Call(OPS[op], by_rank[0], root, uneven), bool(is_in_node)))
            self._calls_by_scripts[key] = _Calls(forms, self._calls_so_far, len(order))
            self._calls.append(np.array(order, np.int32))
            self._calls_so_far += len(order)
        return self._calls_by_scripts[key]

    def _kind_of(self, group: Group, calls: _Calls) -> Any:
        """Return a key that is equal for groups whose calls have the same streams and times."""
        if any(form.call.op == "all_to_all" and not form.is_in_node for form in calls.forms):
            return group  # the engine may bundle the pairs by their places, so no other group can share them
        is_in_node = any(form.is_in_node for form in calls.forms)
        return calls.first, group.layout, self.groups.in_node_times.rates(group) if is_in_node else None

    def _times_of(self, group: Group, form: _Form) -> list[int]:
        if form.is_in_node:
            return self.groups.in_node_times.of(group, form.call)
        return [self.network.model.launch_overhead(len(group.ranks)) + group.choice(form.call).delay] * len(
            self.network.model.fabrics
        )

    def _schedule_of(self, group: int, form: int) -> Schedule:
        return self.groups.all[group].choice(self._forms[group][form].call).schedule_on(self.network)

    def _on_in_node_run(self, group: int, form: int, repeats: int, start: int, end: int) -> None:
        self.groups.in_node_times.put_on_account(
            self.groups.all[group], self._forms[group][form].call, repeats, start, end
        )

    def in_node_times_of(self, counts: np.ndarray) -> InNodeTimes:
        """Return an InNodeTimes that has counted the in-node collectives of one run."""
        in_node_times, times = InNodeTimes(self.network), list(self.network.model.fabrics)
        forms = [(group, form) for group, forms in zip(self.groups.all, self._forms, strict=True) for form in forms]
        for place, fabric in zip(*map(np.ndarray.tolist, np.nonzero(counts)), strict=True):
            group, form = forms[place]
            in_node_times.count(group, form.call, times[fabric], int(counts[place, fabric]))
        return in_node_times
