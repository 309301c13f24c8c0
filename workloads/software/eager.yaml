# A serving engine of 2023, which launches every kernel by itself, as in the measurements of Splitwise
# Fitted on half of those (docs/validation.md).
matmul_speed: 0.823
memory_speed: 0.786
cache_speed: 0.634
kernel_overhead: 4.91us
collective_latency: 0.978
prefill_launches: 143
decode_launches: 90.9
token_overhead: 15.6us
mixes_phases: false
