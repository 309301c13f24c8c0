# Qwen3-235B-A22B (Qwen Team, 2025), at a sequence of 4,096
layers: 94
hidden: 4096
heads: 64
kv_heads: 4
head_size: 128
feed_forward: 1536
sequence: 4096
vocabulary: 151936
gated: true
dropout: false
flash_attention: true
tied_embeddings: false
experts: 128
experts_per_token: 8
