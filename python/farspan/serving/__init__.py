"""Keeps the KV cache of LLM serving engines in a pool. An engine loads its own module by name:
`farspan.serving.lmcache`, `farspan.serving.vllm` or `farspan.serving.sglang`."""
