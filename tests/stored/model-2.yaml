format: netsim traffic model
format_version: 2
batch: 1
stage_stride: 1
fitted_to:
- {ranks: 2, batch: 1, bytes_error: 0.0, calls_error: 0.0, time_error: 0.0}
warnings: []
stages:
- - {compute: 1000.000us, after: []}
  - {compute: 500.000us, after: [], stream: 1}
  - {size: 1MB, op: send, peer: '1', role: pipeline, every: 1, after: [1, 2]}
- - {compute: 1000.000us, size: 1MB, op: recv, peer: '-1', role: pipeline}
  - {compute: 0.000us, wait: [0]}
