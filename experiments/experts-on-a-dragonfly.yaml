# A training step with experts on the two networks of fat-tree-vs-dragonfly, whose traffic is like its next_group
name: experts-on-a-dragonfly
description: >-
  The 64 GPUs that share the experts fill two groups of the dragonfly, and one global link joins those. So half of each
  all-to-all is the next_group traffic of the curves. Minimal routing puts it all on that link, and adaptive routing
  spreads it through the other groups.
workload: {kind: training, model: qwen3-235b-a22b, parallel: {expert: 64, zero: 1}, ranks: 64, global_batch: 256}
workload.model.layers: 2 # of its 94, which are all alike
engine: hybrid
transport.reliability: none # no link fails, so ACKs move the times by under 0.5%, and they take half a minute to compile
cases:
  fat tree: {topology: fat-tree-1024}
  dragonfly: {topology: dragonfly-1056, topology.groups: 32}
sweep:
  routing: [minimal, adaptive]
