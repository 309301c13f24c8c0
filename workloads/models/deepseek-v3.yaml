# DeepSeek-V3 (DeepSeek-AI, 2024): 671B parameters, of which a token uses 37B; without its multi-token prediction layer
layers: 61
hidden: 7168
heads: 128
head_size: 128
latent: {query_rank: 1536, kv_rank: 512, rope_size: 64}
feed_forward: 2048
sequence: 4096
vocabulary: 129280
gated: true
dropout: false
flash_attention: true
tied_embeddings: false
experts: 256
experts_per_token: 8
shared_experts: 1
dense_layers: 3
dense_feed_forward: 18432
