# The cheapest network that slows neither Llama 3 70B nor DeepSeek-V3 by over 10% on 4,096 H100s, on any technology
gpus: 4096
radix: 64
node: dgx-h100
bandwidth: 400Gb/s
slowdown: 1.1
workloads:
  - {kind: training, model: llama3-70b, parallel: auto, global_batch: 1024}
  - kind: training
    model: deepseek-v3
    parallel: auto
    global_batch: 4096
    precision: fp8
    dispatch: {precision: fp8, max_nodes: 4}
