# Plain FSDP: not compiled, with the attention kernels of 2023, as in LLM Foundry
# Fitted on half of its published runs (docs/validation.md).
prefetches_weights: true
matmul_speed: 0.954
attention_teraflops: 223
memory_passes: 2.84
straggling: 0.00523
