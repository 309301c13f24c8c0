# NVIDIA H100 SXM 80GB
# From NVIDIA's H100 data sheet, which quotes twice these teraflops for sparse matrices:
teraflops: 989
fp8_teraflops: 1979
memory: 80GiB
memory_bandwidth: 3350GB/s
multiprocessors: 132
# An estimate: under load, the power limit holds its clock below the data sheet's.
matmul_efficiency: 0.7
