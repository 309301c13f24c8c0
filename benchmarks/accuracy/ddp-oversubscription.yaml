# One recorded rank of PyTorch DDP, mirrored to 128 randomly placed ranks, as both networks are thinned.
# The trace is tests/data/feeder_tests_trace.tar.gz of mlcommons/chakra. Unpack it, then:
#   netsim run benchmarks/accuracy/ddp-oversubscription.yaml --set workload.path=FOLDER
name: ddp-oversubscription
workload: {kind: trace, ranks: 128, placement: random, algorithm: ring, compute_scale: 0.1}
engine: packet
routing: spray
cases:
  fat tree:
    topology: {kind: fat_tree, radix: 36, levels: 2, endpoints: 160, bandwidth: 200Gb/s}
  dragonfly:
    topology:
      kind: dragonfly
      endpoints_per_switch: 4
      switches_per_group: 8
      global_links_per_switch: 4
      groups: 5
      bandwidth: 200Gb/s
sweep:
  topology.oversubscription: [1, 2, 4, 8]
