"""The machines of the published measurements, from the catalogue and the columns of a row."""

from netsim import catalogue

NODES = {"a100": "dgx-a100", "h100": "dgx-h100", "h200": "dgx-h200", "b200": "dgx-b200", "gb200": "gb200-nvl72"}
# Those that the catalogue lacks: the nearest that it has, and what differs.
VARIANTS = {
    "a100-40gb": ("a100", {"gpu": {"memory": "40GiB", "memory_bandwidth": "1555GB/s"}}),
    # Power goes with about the cube of the clock, and an H100 may otherwise draw 700 W.
    "h100-hbm2e-500w": (
        "h100",
        {"gpu": {"memory": "96GiB", "memory_bandwidth": "2.4TB/s", "matmul_efficiency": 0.7 * (5 / 7) ** (1 / 3)}},
    ),
    "h800": ("h100", {"scale_up": {"bandwidth": "200GB/s"}}),
    # An H200's memory, with a seventh of its arithmetic.
    "h20-3e": (
        "h200",
        {"gpu": {"teraflops": 148, "fp8_teraflops": 296, "multiprocessors": 78, "matmul_efficiency": 0.9}},
    ),
    "gb300": ("gb200", {}),
    "gh200": ("h200", {"nccl": {"nvls": False, "cpu": "arm"}}),  # its GPUs are linked in pairs, without a switch
}


def node_of(gpu, gpus, nics):
    """Return the settings of a node with so many GPUs of a kind in one NVLink domain."""
    nearest, changes = VARIANTS.get(gpu, (gpu, {}))
    if nearest not in NODES:
        raise ValueError(f"there is no description of the GPU '{gpu}'")
    node = catalogue.read("node", NODES[nearest])
    node["gpu"] = catalogue.read("gpu", node["gpu"])
    return node | {key: node[key] | own for key, own in changes.items()} | {"gpus": gpus, "nics": nics}


def topology_of(row):
    """Return a network that does not block, since few sources describe their switches."""
    gpus = int(row["gpus_per_domain"])
    nics, rate = int(row["nics_per_domain"] or gpus), row["nic_gbps"] or (200 if "a100" in row["gpu"] else 400)
    endpoints = -(-int(row["gpus"]) // gpus) * nics
    node = node_of(row["gpu"], gpus, nics)
    return {"kind": "single_switch", "endpoints": endpoints, "bandwidth": f"{rate}Gb/s", "node": node}
