# What a training job on the same network does to the tail of serving, with and without a class of its own
name: serving-beside-training
description: >-
  Qwen3 235B is served by a pool for prefill and a pool for decoding, each with its experts on 16 GPUs. Llama 3 8B trains
  under ZeRO-3 on the other 96. All are on scattered nodes of a fat tree that is thinned to 3:1.
topology: {kind: fat_tree, endpoints: 128, radix: 16, oversubscription: 3, node: dgx-h100}
engine: flow
workload:
  kind: jobs
  jobs:
    - &chat
      name: chat
      kind: serving
      model: qwen3-235b-a22b
      precision: fp8
      requests: {count: 200, rate: 15, input_tokens: [500, 4000], output_tokens: [20, 200]}
      prefill: {parallel: {expert: 16}}
      decode: {parallel: {expert: 16}}
      targets: {first_token: 1s, per_token: 30ms}
      placement: random_nodes
    - name: llama
      kind: training
      model: llama3-8b
      parallel: {zero: 3}
      ranks: 96
      global_batch: 96
      placement: random_nodes
cases:
  alone: {workload.jobs: [*chat]}
  beside training: {}
  with priority:
    classes: {default: {}, chat: {priority: 1}}
    workload.jobs.0.traffic_class: chat
plots: [{y: chat_first_token_p99_s, name: first-token}]
