"""A Llama with the sizes of Llama 3.2 1B, and random bfloat16 weights."""

from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

VOCABULARY = 128256


def llama() -> nn.Module:
    config = LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        vocab_size=VOCABULARY,
        max_position_embeddings=4096,
        tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config).bfloat16()
