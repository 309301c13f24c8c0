# SGLang, for serving. It prefills new prompts first, while decoding waits.
mixes_phases: false
# Those of vLLM, since SGLang's published runs all have experts:
memory_speed: 1.01
cache_speed: 1.08
quantised_speed: 0.758
# Fitted on some of those runs (docs/validation.md):
expert_speed: 0.892
kernel_overhead: 1.41us
collective_latency: 0.43
prefill_launches: 156
iteration_overhead: 3.95ms
token_overhead: 33.3us
request_overhead: 151ms
# Read off Mooncake's shortest and longest transfer:
transfer_overhead: 1.7ms
transfer_efficiency: 0.88
