"""ViT-B/16 with random bfloat16 weights, at batch 64."""

import torch
from torch import Tensor, nn
from transformers import ViTConfig, ViTForImageClassification


def Model() -> nn.Module:
    return ViTForImageClassification(ViTConfig(num_labels=1000)).bfloat16().eval()


def get_inputs() -> list[Tensor]:
    return [torch.randn(64, 3, 224, 224).bfloat16()]
