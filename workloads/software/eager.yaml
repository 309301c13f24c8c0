# A serving engine of 2023, which launches every kernel by itself, as in the measurements of Splitwise
# Fitted on half of those (docs/validation.md).
matmul_speed: 0.839
memory_speed: 0.809
cache_speed: 0.901
kernel_overhead: 5.54us
collective_latency: 0.743
prefill_launches: 143
decode_launches: 90.9
token_overhead: 10.9us
mixes_phases: false
