# What two training jobs and background traffic cost each other on 256 H100s, by placement and network
name: job-interference
topology.node: dgx-h100
topology.oversubscription: 3
engine: flow
workload:
  kind: jobs
  jobs:
    - {name: llama, kind: training, model: llama3-8b, parallel: {data: 64, zero: 3}, global_batch: 64}
    - {name: mixtral, kind: training, model: mixtral-8x7b, parallel: {data: 64, expert: 8, zero: 1, pipeline: 2},
       global_batch: 128, recompute: full, start: 50ms}
    - {kind: synthetic, load: 0.3, message_size: 1GiB, placement: spread}
cases:
  fat tree:
    topology: {kind: fat_tree, radix: 32, endpoints: 256}
  dragonfly:
    topology: {kind: dragonfly, endpoints_per_switch: 8, switches_per_group: 8, global_links_per_switch: 8, groups: 4}
sweep:
  routing: [ecmp, adaptive]
  "workload.jobs.0.placement, workload.jobs.1.placement": [[packed, packed], [random, random]]
