"""The table of technologies. Each is a set of defaults, and any of them can be set alone."""

from typing import NamedTuple


class Technology(NamedTuple):
    """Its buffers, thresholds and timers follow from these choices and the network's rates and round trip."""

    title: str
    flow_control: str
    store_and_forward: bool
    routing: str
    congestion_control: str
    paths: str
    header_size: int  # on the wire, with any preamble and gap
    ack_size: int


# Ethernet's preamble, gap, header and checksum are 38 bytes, and IPv4 and UDP 28. RoCEv2 adds 16, and 4 in an ACK.
# Ultra Ethernet's own headers depend on its profile; they are taken as 12 for delivery and 32 for semantics.
TECHNOLOGIES = {
    "infiniband": Technology("InfiniBand", "credits", False, "minimal", "none", "hash", header_size=0, ack_size=30),
    "roce": Technology("RoCE", "pfc", True, "ecmp", "dcqcn_nic", "hash", header_size=82, ack_size=86),
    "ultra_ethernet": Technology("Ultra Ethernet", "trim", True, "ecmp", "nscc", "reps", header_size=110, ack_size=98),
}
DEFAULT_TECHNOLOGY = "infiniband"
