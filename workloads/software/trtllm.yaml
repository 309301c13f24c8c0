# TensorRT-LLM, for serving
# Fitted on half of its published runs (docs/validation.md). Those have no KV transfers, whose figures are SGLang's.
memory_speed: 1.07
cache_speed: 0.66
quantised_speed: 1.1
expert_speed: 0.843
kernel_overhead: 4.94us
collective_latency: 0.247
prefill_launches: 26.4
token_overhead: 8.8us
request_overhead: 231ms
transfer_overhead: 1.7ms
transfer_efficiency: 0.88
