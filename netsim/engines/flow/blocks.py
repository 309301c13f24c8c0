"""Hands out blocks of consecutive records from a pool, inside a kernel."""

from netsim.engines.pools import NONE
from netsim.support.compiled import Record, Records, inlined


@inlined
def _size_class(count: int) -> tuple[int, int]:
    """Return the class and the length of a block for so many records. There are four lengths in each octave."""
    shift = 0
    while count > 8:
        count, shift = count + 1 >> 1, shift + 1
    return 4 * shift + count, count << shift


@inlined
def has_block(blocks: Record, pool: Records, count: int) -> bool:
    """Tell whether a pool has a block for so many records. If not, note how long Python must make the pool."""
    size_class, length = _size_class(count)
    if blocks.free[size_class] != NONE or blocks.end + length <= len(pool):
        return True
    blocks.wanted = blocks.end + length
    return False


@inlined
def take_block(blocks: Record, pool: Records, count: int) -> int:
    """Return the first index of a block that `has_block` has found."""
    size_class, length = _size_class(count)
    first = blocks.free[size_class] + 0
    if first == NONE:
        blocks.end += length
        return blocks.end - length
    blocks.free[size_class] = pool[first].next
    return first


@inlined
def free_block(blocks: Record, pool: Records, first: int, count: int) -> None:
    size_class, _ = _size_class(count)
    pool[first].next, blocks.free[size_class] = blocks.free[size_class], first
