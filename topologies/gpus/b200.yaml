# NVIDIA B200 180GB, as in a DGX B200
# NVIDIA's figures for the DGX B200 (72 sparse 8-bit and 144 sparse 4-bit petaflops, 1,440 GB at 64 TB/s), for one of its 8 GPUs:
teraflops: 2250
fp8_teraflops: 4500
fp4_teraflops: 9000
memory: 183359MiB # as nvidia-smi reports it
memory_bandwidth: 8TB/s
# An estimate:
multiprocessors: 148
# Fitted on published runs (docs/validation.md):
matmul_efficiency: 0.59
