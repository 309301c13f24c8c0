"""How soon the built-in congestion controls answer a change, which `hybrid` must know to skip time."""

from netsim.network.transport.congestion.signal import Tuning

_LARGEST_STEP = 0.05  # of the line rate
_STEPS_FOR_ALPHA = 10  # the fewest increases in which alpha may forget


def response_time(tuning: Tuning) -> int:
    """Return the time in which a sender has reacted to a change, and seen the result."""
    feedback = 2 * (tuning.round_trip + tuning.target_delay) if tuning.target_delay else tuning.round_trip
    return max(feedback, tuning.recovery_stages * tuning.increase_interval)


def hastened(tuning: Tuning, factor: int, line_rate: float) -> Tuning:
    """Return a tuning in which DCQCN's slow drifts are so many times as fast, or as fast as still leaves them slow.

    Its rate creeps upwards, and its alpha decays, for tens of milliseconds. Its cuts and its recovery stay as they are.
    """
    if not tuning.increase_interval:
        return tuning
    rise = max(min(factor, _LARGEST_STEP * line_rate / max(tuning.additive_increase, tuning.hyper_increase)), 1)
    memory = tuning.alpha_interval / tuning.gain
    decay = max(min(factor, memory / (_STEPS_FOR_ALPHA * tuning.increase_interval)), 1)
    return tuning._replace(
        additive_increase=rise * tuning.additive_increase,
        hyper_increase=rise * tuning.hyper_increase,
        stage_bytes=int(tuning.stage_bytes / rise),
        gain=min(decay * tuning.gain, 1.0),
    )
