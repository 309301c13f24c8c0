# What a fat tree and a dragonfly each cost the decoding of a model whose experts are spread over eight nodes
name: wide-expert-decoding
description: >-
  Four replicas of DeepSeek-V3 fill 256 H200s, each with its experts on 64 GPUs and a batch of 64 on each GPU. The prompts
  are one shared prefix, so nearly all the time is decoding. Every token crosses the network 116 times.
topology.node: dgx-h200
topology.endpoints: 256
workload:
  kind: serving
  model: deepseek-v3
  precision: fp8
  software: sglang
  requests: {count: 16384, clients: 16384, input_tokens: 513, shared_tokens: 512, output_tokens: 100}
  replicas: {count: 4, parallel: {expert: 64}}
engine: flow
cases:
  fat tree: {topology: {kind: fat_tree, radix: 32}}
  fat tree 3:1: {topology: {kind: fat_tree, radix: 32, oversubscription: 3}}
  dragonfly: {topology: {kind: dragonfly, endpoints_per_switch: 8, switches_per_group: 8, global_links_per_switch: 4, groups: 4}}
sweep:
  workload.placement: [packed, random_nodes]
plots: [{y: per_token_mean_s, x: case, name: per-token}]
