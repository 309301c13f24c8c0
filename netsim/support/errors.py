"""The two errors that netsim raises, and help in wording them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An InputError means that a setting, a file or an argument cannot be used.

    It is a ValueError. On the command line, it gives the exit status 2.

    Args:
        message: Where the problem is, why it is one, and what to do. It is given by position.

    Example:
        >>> import netsim
        >>> try:
        ...     netsim.picoseconds("20")
        ... except netsim.InputError as error:
        ...     print(error)
        '20' has no unit; write a time like 50ns, 20us or 1.5ms
    """


class BadValue(InputError):
    """A BadValue is a key or a value that is wrong whatever the other settings are, such as a misspelt name."""


class NoRoom(InputError):
    """A NoRoom means that a workload's ranks cannot be placed as asked, though they might be on more nodes."""


class RunError(RuntimeError):
    """A RunError means that a simulation, or other work, started and could not finish.

    It is a RuntimeError. On the command line, it gives the exit status 1. `netsim.run` does not raise it for a single
    run that fails, but gives that run the status "failed".

    Args:
        message: What stopped the work. It is given by position.

    Example:
        >>> import netsim, simpy
        >>> env = simpy.Environment(initial_time=netsim.picoseconds("50days"))
        >>> network = netsim.Network(env, "fat-tree-72", engine="flow")
        >>> try:
        ...     env.run(network.send(0, 1, "1MB"))
        ... except netsim.RunError as error:
        ...     print(error)
        the simulated time is past the limit of 50days
    """


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a file, line or key in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise with_prefix(f"{place}: ", error) from None


def with_prefix(prefix: str, error: InputError) -> InputError:
    """Return an error with some text in front of its message. A BadValue or a NoRoom stays one."""
    return next(kind for kind in (BadValue, NoRoom, InputError) if isinstance(error, kind))(f"{prefix}{error}")


def suggest(word: object, valid: Iterable[str]) -> str:
    """Return the remedy for a name that is not among the valid ones: the nearest, if any is near, and the choices."""
    by_lower_case = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(str(word).lower()[:100], by_lower_case, n=1, cutoff=0.5)
    choices = f"choose from: {', '.join(by_lower_case.values())}"
    return f"did you mean '{by_lower_case[nearest[0]]}'? ({choices})" if nearest else choices


def require_at_most(amount: float, limit: int, what: str, remedy: str) -> None:
    """Raise InputError if an amount of `what` is past its limit, and end the message with the remedy."""
    if amount > limit:
        count = f"{int(amount):,}" if amount < 1e18 else "over 10^18"
        raise InputError(f"{count} {what} is past the limit of {limit:,}; {remedy}")
