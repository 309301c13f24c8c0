# A training step with experts on the two networks of fat-tree-vs-dragonfly, whose traffic is like its next_group
name: experts-on-a-dragonfly
description: >-
  Each expert group of 64 GPUs fills two groups of the dragonfly, and one global link joins those. So its all-to-alls are
  the next_group traffic of the curves: minimal routing puts them on that link, and adaptive routing pays for a detour.
workload: {kind: training, model: qwen3-235b-a22b, parallel: {expert: 64, zero: 1}, global_batch: 1024}
workload.model.layers: 4 # of its 94, which are all alike
engine: flow
cases:
  fat tree: {topology: fat-tree-1024}
  dragonfly: {topology: dragonfly-1056, topology.groups: 32}
sweep:
  routing: [minimal, adaptive]
