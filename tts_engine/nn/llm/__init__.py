"""A compact Llama with continuous batching over a paged KV cache."""
