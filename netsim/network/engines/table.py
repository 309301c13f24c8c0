"""The table of engines."""

from importlib import import_module
from typing import NamedTuple

from netsim.network.engines.base import Engine
from netsim.network.features import Feature, Needs
from netsim.support.errors import InputError


class EngineKind(NamedTuple):
    """An engine declares where its classes are, so that they are loaded only if used, and what it supports."""

    home: str
    home_with_transport: str
    supports: frozenset[Feature]
    is_compiled: bool

    def load(self, has_transport: bool) -> type[Engine]:
        """Import the engine's class."""
        module, _, name = (self.home_with_transport if has_transport else self.home).partition(":")
        return getattr(import_module(f"netsim.network.engines.{module}"), name)


_ALL_PACKETS = frozenset({Feature.PACKETS, Feature.OPEN_LOOP})
_SOME_PACKETS = frozenset({Feature.PACKETS, Feature.SKIPPING})
_PLAYBOOKS = frozenset({Feature.PLAYBOOKS})
ENGINES = {
    "packet": EngineKind("packet.engine:PacketEngine", "packet.transport_engine:TransportEngine", _ALL_PACKETS, True),
    "simpy": EngineKind("simpy.engine:SimpyEngine", "simpy.transport.engine:TransportEngine", _ALL_PACKETS, False),
    "hybrid": EngineKind("hybrid.engine:HybridEngine", "hybrid.engine:HybridEngine", _SOME_PACKETS, True),
    "flow": EngineKind("flow.engine:FlowEngine", "flow.engine:FlowEngine", _PLAYBOOKS, True),
}


def engines_for(needs: Needs) -> list[str]:
    """List the engines that have all that a run needs."""
    return [name for name, engine in ENGINES.items() if engine.supports >= needs.keys()]


def require_able(engine: str, needs: Needs) -> None:
    """Raise InputError if an engine lacks something that a run needs, and name one that has it."""
    for feature, part in needs.items():
        if feature not in ENGINES[engine].supports:
            able = engines_for(needs)
            remedy = f"use `{able[0]}`" if able else f"no engine has both {' and '.join(needs.values())}"
            raise InputError(f"`{engine}` {feature.value}, so it cannot simulate {part}; {remedy}")
