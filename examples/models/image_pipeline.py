"""Camera frames to a network's first features: halve, correct the colour, sharpen, and embed patches."""

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, HEIGHT, WIDTH = 8, 720, 1280


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.colour = nn.Parameter(torch.eye(3) + 0.1 * torch.randn(3, 3))
        self.taps = nn.Parameter(0.2 * torch.randn(3, 1, 3, 3))
        self.embed = nn.Linear(3 * 8 * 8, 96)

    def forward(self, frames: Tensor) -> Tensor:
        x = functional.avg_pool2d(frames.permute(0, 3, 1, 2).to(self.colour.dtype), 2)
        x = (x / 255 - 0.45) / 0.225
        x = (x.unsqueeze(1) * self.colour[:, :, None, None]).sum(dim=2)
        x = x + functional.conv2d(functional.pad(x, [1] * 4, "replicate"), self.taps, groups=3)
        patches = x.unflatten(2, (-1, 8)).unflatten(4, (-1, 8)).permute(0, 2, 4, 1, 3, 5).flatten(3)
        return functional.gelu(self.embed(patches))


def get_inputs() -> list[Tensor]:
    return [torch.randint(256, (BATCH, HEIGHT, WIDTH, 3), dtype=torch.uint8)]
