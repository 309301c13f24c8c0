# What each `model_type` has where its config says nothing, under the names in config.py.
# The figures are the defaults of transformers 5.27.1; benchmarks/accuracy/parameter_counts.py checks them against it.
apertus: {layers: 32, hidden: 4096, heads: 32, width: 14336, sequence: 65536, vocabulary: 131072,
  tied_embeddings: false, gated: false}
arcee: {layers: 32, hidden: 2560, heads: 32, width: 18432, sequence: 4096, vocabulary: 32000, tied_embeddings: false,
  gated: false}
bert: {layers: 12, hidden: 768, heads: 12, width: 3072, sequence: 512, vocabulary: 30522, tied_embeddings: true,
  dropout: 0.1, gated: false, learns_positions: true}
bloom: {layers: 2, hidden: 64, heads: 8, vocabulary: 250880, tied_embeddings: true, gated: false, sequence: 2048}
cohere: {layers: 40, hidden: 8192, heads: 64, width: 22528, sequence: 8192, vocabulary: 256000, tied_embeddings: true,
  gated: true}
cohere2: {layers: 40, hidden: 8192, heads: 64, width: 22528, sequence: 8192, vocabulary: 256000,
  tied_embeddings: true, window: 4096, gated: true, full_attention_step: 4}
dbrx: {layers: 24, hidden: 2048, heads: 16, sequence: 2048, vocabulary: 32000, tied_embeddings: false, gated: true,
  kv_heads: 1, width: 3584, experts: 4, experts_per_token: 1}
deepseek_v2: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 102400,
  tied_embeddings: false, experts: 64, expert_width: 1407, shared_experts: 2, kv_rank: 512, query_rank: 1536,
  rope_size: 64, latent_head_size: 128, value_size: 128, gated: true}
deepseek_v3: {layers: 61, hidden: 7168, heads: 128, kv_heads: 128, width: 18432, sequence: 4096, vocabulary: 129280,
  tied_embeddings: false, experts: 256, experts_per_token: 8, expert_width: 2048, shared_experts: 1, dense_layers: 3,
  kv_rank: 512, query_rank: 1536, rope_size: 64, latent_head_size: 128, value_size: 128, gated: true}
dots1: {layers: 62, hidden: 4608, heads: 32, kv_heads: 32, width: 10944, sequence: 2048, vocabulary: 152064,
  tied_embeddings: false, expert_width: 1408, window: 4096, first_window_layer: 62, gated: true}
ernie4_5: {layers: 18, hidden: 1024, heads: 16, kv_heads: 2, head_size: 128, width: 3072, sequence: 131072,
  vocabulary: 103424, tied_embeddings: true, gated: true}
ernie4_5_moe: {layers: 28, hidden: 2560, heads: 20, kv_heads: 4, width: 12288, sequence: 131072, vocabulary: 103424,
  tied_embeddings: true, experts: 64, experts_per_token: 6, expert_width: 1536, shared_experts: 2, dense_layers: 1,
  gated: true}
exaone4: {layers: 32, hidden: 4096, heads: 32, kv_heads: 32, width: 16384, sequence: 2048, vocabulary: 102400,
  tied_embeddings: false, window: 4096, full_attention_step: 4, gated: true}
falcon: {layers: 32, hidden: 4544, heads: 71, multi_query: true, sequence: 2048, vocabulary: 65024,
  tied_embeddings: true, gated: false}
gemma: {layers: 28, hidden: 3072, heads: 16, kv_heads: 16, head_size: 256, width: 24576, sequence: 8192,
  vocabulary: 256000, tied_embeddings: true, gated: true}
gemma2: {layers: 26, hidden: 2304, heads: 8, kv_heads: 4, head_size: 256, width: 9216, sequence: 8192,
  vocabulary: 256000, tied_embeddings: true, window: 4096, gated: true, full_attention_step: 2}
gemma3_text: {layers: 26, hidden: 2304, heads: 8, kv_heads: 4, head_size: 256, width: 9216, sequence: 131072,
  vocabulary: 262208, tied_embeddings: true, window: 4096, gated: true, full_attention_step: 6}
gemma4_text: {layers: 30, hidden: 2304, heads: 8, kv_heads: 4, head_size: 256, width: 9216, sequence: 131072,
  vocabulary: 262144, tied_embeddings: true, window: 512, gated: true, full_attention_step: 6,
  enable_moe_block: false, keeps_dense_block: true, left_out: 'an embedding for each layer,
  and wider heads in its full-attention layers'}
glm: {layers: 40, hidden: 4096, heads: 32, kv_heads: 2, head_size: 128, width: 13696, sequence: 131072,
  vocabulary: 151552, tied_embeddings: false, gated: true}
glm4: {layers: 40, hidden: 4096, heads: 32, kv_heads: 2, head_size: 128, width: 13696, sequence: 131072,
  vocabulary: 151552, tied_embeddings: false, gated: true}
glm4_moe: {layers: 46, hidden: 4096, heads: 96, kv_heads: 8, width: 10944, sequence: 131072, vocabulary: 151552,
  tied_embeddings: false, experts: 128, experts_per_token: 8, expert_width: 1408, shared_experts: 1, dense_layers: 1,
  gated: true}
gpt2: {layers: 12, hidden: 768, heads: 12, sequence: 1024, vocabulary: 50257, tied_embeddings: true, dropout: 0.1,
  gated: false, learns_positions: true}
gpt_bigcode: {layers: 12, hidden: 768, heads: 12, multi_query: true, sequence: 1024, vocabulary: 50257,
  tied_embeddings: true, dropout: 0.1, gated: false, learns_positions: true}
gpt_neox: {layers: 44, hidden: 6144, heads: 64, width: 24576, sequence: 2048, vocabulary: 50432,
  tied_embeddings: false, gated: false}
gpt_oss: {layers: 36, hidden: 2880, heads: 64, kv_heads: 8, head_size: 64, width: 2880, sequence: 131072,
  vocabulary: 201088, tied_embeddings: false, experts: 128, experts_per_token: 4, window: 128, gated: true,
  full_attention_step: 2}
gptj: {layers: 28, hidden: 4096, heads: 16, sequence: 2048, vocabulary: 50400, tied_embeddings: false, gated: false}
granite: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 32000,
  tied_embeddings: false, gated: true}
granitemoe: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 32000,
  tied_embeddings: false, experts: 8, experts_per_token: 2, gated: true}
granitemoeshared: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 32000,
  tied_embeddings: false, experts: 8, experts_per_token: 2, gated: true}
helium: {layers: 24, hidden: 2560, heads: 20, kv_heads: 20, head_size: 128, width: 7040, sequence: 4096,
  vocabulary: 48000, tied_embeddings: false, gated: true}
llama: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 32000, tied_embeddings: false,
  gated: true}
llama4_text: {layers: 48, hidden: 5120, heads: 40, kv_heads: 8, head_size: 128, width: 8192, sequence: 131072,
  vocabulary: 202048, tied_embeddings: false, experts: 16, experts_per_token: 1, dense_width: 16384, chunk: 8192,
  gated: true, shared_experts: 1, full_attention_step: 4}
minimax_m2: {layers: 62, hidden: 3072, heads: 48, kv_heads: 8, head_size: 128, width: 1536, sequence: 196608,
  vocabulary: 200064, tied_embeddings: false, experts: 256, experts_per_token: 8, gated: true}
ministral: {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, width: 14336, sequence: 131072, vocabulary: 32000,
  tied_embeddings: false, window: 4096, gated: true}
mistral: {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, width: 14336, sequence: 131072, vocabulary: 32000,
  tied_embeddings: false, window: 4096, gated: true}
mixtral: {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, width: 14336, sequence: 131072, vocabulary: 32000,
  tied_embeddings: false, experts: 8, experts_per_token: 2, gated: true}
mpt: {layers: 24, hidden: 2048, heads: 16, expansion: 4, sequence: 2048, vocabulary: 50368, tied_embeddings: true,
  gated: false}
nemotron: {layers: 32, hidden: 6144, heads: 48, width: 24576, sequence: 4096, vocabulary: 256000,
  tied_embeddings: false, gated: false}
olmo: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 50304, tied_embeddings: false,
  gated: true}
olmo2: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 50304, tied_embeddings: false,
  gated: true}
olmo3: {layers: 32, hidden: 4096, heads: 32, width: 11008, sequence: 2048, vocabulary: 50304, tied_embeddings: false,
  window: 4096, gated: true, full_attention_step: 4}
olmoe: {layers: 16, hidden: 2048, heads: 16, width: 2048, sequence: 4096, vocabulary: 50304, tied_embeddings: false,
  experts: 64, experts_per_token: 8, gated: true}
opt: {layers: 12, hidden: 768, heads: 12, width: 3072, sequence: 2048, vocabulary: 50272, tied_embeddings: true,
  dropout: 0.1, gated: false, learns_positions: true}
phi: {layers: 24, hidden: 2048, heads: 32, width: 8192, sequence: 2048, vocabulary: 51200, tied_embeddings: false,
  gated: false}
phi3: {layers: 32, hidden: 3072, heads: 32, width: 8192, sequence: 4096, vocabulary: 32064, tied_embeddings: false,
  gated: true}
phimoe: {layers: 32, hidden: 4096, heads: 32, kv_heads: 8, width: 6400, sequence: 131072, vocabulary: 32064,
  tied_embeddings: false, experts: 16, experts_per_token: 2, gated: true}
qwen2: {layers: 32, hidden: 4096, heads: 32, kv_heads: 32, width: 22016, sequence: 32768, vocabulary: 151936,
  tied_embeddings: false, window: 4096, uses_window: false, gated: true}
qwen2_moe: {layers: 24, hidden: 2048, heads: 16, kv_heads: 16, width: 5632, sequence: 32768, vocabulary: 151936,
  tied_embeddings: false, experts: 60, experts_per_token: 4, expert_width: 1408, shared_width: 5632, window: 4096,
  uses_window: false, gated: true}
qwen3: {layers: 32, hidden: 4096, heads: 32, kv_heads: 32, head_size: 128, width: 22016, sequence: 32768,
  vocabulary: 151936, tied_embeddings: false, window: 4096, uses_window: false, gated: true}
qwen3_moe: {layers: 24, hidden: 2048, heads: 32, kv_heads: 4, width: 6144, sequence: 32768, vocabulary: 151936,
  tied_embeddings: false, experts: 128, experts_per_token: 8, expert_width: 768, window: 4096, uses_window: false,
  gated: true}
roberta: {layers: 12, hidden: 768, heads: 12, width: 3072, sequence: 512, vocabulary: 50265, tied_embeddings: true,
  dropout: 0.1, gated: false, learns_positions: true}
seed_oss: {layers: 64, hidden: 4096, heads: 80, kv_heads: 8, head_size: 128, width: 27648, sequence: 524288,
  vocabulary: 155136, tied_embeddings: false, gated: true}
smollm3: {layers: 36, hidden: 2048, heads: 16, kv_heads: 4, width: 11008, sequence: 32768, vocabulary: 128256,
  tied_embeddings: true, uses_window: false, gated: true}
stablelm: {layers: 32, hidden: 2560, heads: 32, kv_heads: 32, width: 6912, sequence: 4096, vocabulary: 50304,
  tied_embeddings: false, gated: true}
starcoder2: {layers: 30, hidden: 3072, heads: 24, kv_heads: 2, width: 12288, sequence: 4096, vocabulary: 49152,
  tied_embeddings: true, gated: false}
nemotron-nas: {gated: true, tied_embeddings: false}
