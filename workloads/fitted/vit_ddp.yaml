format: netsim traffic model
format_version: 2
batch: 32
fitted_to:
- {ranks: 1024, batch: 32, bytes_error: 0.0, calls_error: 0.0, time_error: -0.0133}
- {ranks: 1024, batch: 64, bytes_error: 0.0, calls_error: 0.0, time_error: 0.0395}
warnings: ['the model was fitted at one rank count, so it takes its outermost groups
    to grow, and all sizes to stay']
stages:
- - {compute: 901.422us * batch, size: 214859680B, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 142.454us * batch, size: 204830KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 144.186us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 137.099us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 142.454us * batch, size: 204830KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 144.186us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 137.099us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 142.454us * batch, size: 204830KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 144.186us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 137.099us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 142.454us * batch, size: 204830KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 144.186us * batch, size: 204825KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 3.081us * batch, size: 2950KiB, op: all_reduce, group: 1 * ranks, role: data}
  - {compute: 0.000us, wait: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]}
  - {compute: 10406.828us}
