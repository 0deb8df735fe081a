"""ResNet-50 with random weights, in half precision and channels last, at batch 128."""

import torch
from torch import Tensor, nn
from torchvision.models import resnet50


def Model() -> nn.Module:
    return resnet50().half().eval().to(memory_format=torch.channels_last)


def get_inputs() -> list[Tensor]:
    return [torch.randn(128, 3, 224, 224).half().to(memory_format=torch.channels_last)]
