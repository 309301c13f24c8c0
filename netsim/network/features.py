"""What a run may need of its engine."""

from enum import Enum


class Feature(Enum):
    """An ability that only some engines have. The value describes an engine that lacks it, for error messages."""

    PACKETS = "has no packets"
    OPEN_LOOP = "has no open-loop sources"
    SKIPPING = "cannot skip packets"
    COMPILED_PROGRAMS = "has no compiled player"
    PACING = "cannot spread messages over a given time"


Needs = dict[Feature, str]  # the features that a run needs, each with the name of the part of the run that needs it
OPEN_LOOP_NEEDS = dict.fromkeys([Feature.PACKETS, Feature.OPEN_LOOP], "synthetic traffic")
