# One Blackwell GPU of an NVIDIA GB200 NVL72
# NVIDIA's figures for the rack (360 sparse 16-bit and 1,440 sparse 4-bit petaflops, 13.4 TB at 576 TB/s), for one of its 72 GPUs:
teraflops: 2500
fp8_teraflops: 5000
fp4_teraflops: 10000
memory: 189471MiB # as nvidia-smi reports it
memory_bandwidth: 8TB/s
multiprocessors: 152
# Fitted on published runs (docs/validation.md):
matmul_efficiency: 0.59
