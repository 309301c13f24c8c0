# vLLM, for serving
# Fitted on half of its published runs (docs/validation.md). Those have no experts, whose speed is a guess, and no
# KV transfers, whose figures are SGLang's.
memory_speed: 1.01
cache_speed: 1.08
quantised_speed: 0.758
expert_speed: 0.8
kernel_overhead: 5.14us
collective_latency: 0.467
prefill_launches: 112
token_overhead: 13.9us
request_overhead: 29.4ms
transfer_overhead: 1.7ms
transfer_efficiency: 0.88
