format: netsim traffic model
format_version: 2
batch: 2048
fitted_to:
- {ranks: 256, batch: 2048, bytes_error: 0.0, calls_error: 0.0, time_error: 0.0127}
- {ranks: 256, batch: 1024, bytes_error: 0.0, calls_error: 0.0, time_error: -0.0055}
warnings: ['the model was fitted at one rank count, so it takes its outermost groups
    to grow, and all sizes to stay']
stages:
- - {compute: 0.553us * batch, size: 128KiB * batch, op: all_to_all, group: 1 * ranks, role: data}
  - {compute: 0.000us, wait: [0]}
  - {compute: 0.854us * batch, size: 2623492B, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 0.810us * batch, size: 266758KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 128.319us, size: 689664B, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 0.101us * batch, size: 128KiB * batch, op: all_to_all, group: 1 * ranks, role: data}
  - {compute: 0.000us, wait: [4]}
  - {compute: 775.047us, wait: [1, 2, 3]}
  - {compute: 4173.333us}
