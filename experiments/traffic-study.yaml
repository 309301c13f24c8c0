# Five captured applications of real size, on 256 to 1,024 H100s, each on two networks of its own size
name: traffic-study
workload: {kind: fitted, placement: random_nodes}
routing: adaptive
engine: hybrid
tolerance: 5%
cases:
  fat tree: {topology: {kind: fat_tree, radix: 64, node: dgx-h100}}
  "fat tree 3:1": {topology: {kind: fat_tree, radix: 64, node: dgx-h100, oversubscription: 3}}
sweep:
  "workload.path, topology.endpoints":
    - [../workloads/fitted/vit_ddp.yaml, 1024]
    - [../workloads/fitted/llama_fsdp.yaml, 256]
    - [../workloads/fitted/gpt_pipeline.yaml, 256]
    - [../workloads/fitted/mixture.yaml, 256]
    - [../workloads/fitted/recommender.yaml, 256]
