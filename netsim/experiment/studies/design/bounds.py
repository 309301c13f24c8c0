"""What lets a large design leave runs out: bounds from other candidates' runs, and milestones that stop a run.

A candidate's loss is the time that it adds to a workload's time on the non-blocking switch.
"""

from typing import NamedTuple

from netsim.experiment.studies.design.options import Option
from netsim.experiment.studies.design.study import Study
from netsim.support.units import PS_PER_S, TIME

_ROCE_SHARE = 0.5  # of Ultra Ethernet's loss, the least that RoCE is taken to lose on the same topology
_SLACK = 0.02  # of the whole time, since a delay can be made up a little


class _Patience(NamedTuple):
    """How much of its allowance a run may use early. A step repeats itself, so a run that loses time goes on losing it.

    The delay may be allowance x (`first_share` + `pace` x the share of the time that has passed), or `least_delay` if
    that is more. It may never be more than the whole allowance.
    """

    first_share: float
    pace: float
    least_delay: float  # as a share of the whole time


# Congestion among detours takes `flow` hundreds of times as long as on a tree, so other shapes are judged sooner.
_ON_A_TREE, _ELSEWHERE = _Patience(0.25, 1.5, 0.03), _Patience(0, 3, 0.01)


def shared_loss(option: Option, other: Option, study: Study) -> float:
    """Return the share of an option's loss that another option is taken to have at least."""
    own, others = option.settings["technology"], other.settings["technology"]
    if other.cluster is not option.cluster or other.shape != option.shape or other.fatness > option.fatness:
        return 0
    if own == others:
        return 1
    if not (study.has_defaults(own) and study.has_defaults(others)):
        return 0
    if own == "infiniband":
        # Outside trees, the congestion that spreads in a lossless network can cost more than Ethernet loses.
        return float(option.is_tree)
    return _ROCE_SHARE * (own == "ultra_ethernet" and others == "roce")


def milestones_for(option: Option, progress: list[list[float]], total_s: float, loss: float) -> list[tuple[str, float]]:
    """Return the milestones of a run that may take longer than the non-blocking switch by the share `loss`.

    `progress` has the switch's times, each with the share of the operations that had ended by then.
    """
    allowance = loss + _SLACK * (1 + loss)
    first_share, pace, least_delay = _ON_A_TREE if option.is_tree else _ELSEWHERE

    def latest(time: float) -> float:
        early = max(allowance * (first_share + pace * time / total_s), least_delay)
        return time + min(early, allowance) * total_s

    return [(TIME.format(round(latest(time) * PS_PER_S)), share) for time, share in progress]
