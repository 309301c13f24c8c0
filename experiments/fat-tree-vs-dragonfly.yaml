# Latency and throughput of a fat tree and a dragonfly of 1,024 endpoints, under uniform and adversarial traffic
name: fat-tree-vs-dragonfly
topology: fat-tree-1024
workload: {kind: synthetic}
cases:
  fat tree: {topology: fat-tree-1024}
  dragonfly: {topology: dragonfly-1056, topology.groups: 32}
sweep:
  # next_group sends from each block of 32 endpoints to the next: the same pairs on both networks.
  "workload.pattern, workload.group_size": [[uniform, null], [next_group, 32]]
  routing: [minimal, adaptive]
  workload.load: [0.02, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9]
