"""The memory for KV caches on one data-parallel rank, with the prefixes that requests share."""

from collections import OrderedDict

from netsim.workload.serving.requests import Request


class KvCache:
    """A KvCache reserves memory for requests, and keeps blocks of their inputs for later requests to reuse.

    A block that no request uses counts as free. It stays until its space is needed, and the oldest goes first.
    """

    def __init__(self, capacity: int, block_bytes: int) -> None:
        self.free, self._block_bytes = capacity, block_bytes
        self._users: dict[int, int] = {}  # by block
        self._unused: OrderedDict[int, None] = OrderedDict()
        self._private: dict[Request, int] = {}  # the bytes of each request that are not in shared blocks

    def blocks_found(self, prefix: tuple[int, ...]) -> int:
        """Count the blocks at the start of a prefix that are in the cache."""
        for count, block in enumerate(prefix):
            if block not in self._users and block not in self._unused:
                return count
        return len(prefix)

    def reserve(self, request: Request, size: int, found: tuple[int, ...]) -> bool:
        """Reserve a request's `size` bytes, which begin with the blocks that were `found`. Returns whether they fit."""
        private = needed = size
        if found:
            private -= len(found) * self._block_bytes
            needed = private + self._block_bytes * sum(block in self._unused for block in found)
        if needed > self.free:
            return False
        self.free, self._private[request] = self.free - needed, private
        for block in found:
            self._use(block)
        while len(self._unused) * self._block_bytes > self.free:
            self._unused.popitem(last=False)
        return True

    def share(self, request: Request, blocks: tuple[int, ...]) -> None:
        """Let other requests find the blocks that a request has computed."""
        self._private[request] -= len(blocks) * self._block_bytes
        for block in blocks:
            if block in self._users:  # another request has computed it meanwhile
                self.free += self._block_bytes
            self._use(block)

    def release(self, request: Request, blocks: tuple[int, ...]) -> None:
        """Free a request's memory, and the shared `blocks` that it used."""
        self.free += self._private.pop(request)
        for block in reversed(blocks):  # the end of a prefix is useless without its start, and so goes first
            self._users[block] -= 1
            if not self._users[block]:
                del self._users[block]
                self._unused[block] = None
                self.free += self._block_bytes

    def _use(self, block: int) -> None:
        self._unused.pop(block, None)
        self._users[block] = self._users.get(block, 0) + 1
