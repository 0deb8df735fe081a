"""A small decoder in the style of Llama, in plain PyTorch and bfloat16."""

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH, LENGTH, WIDTH, HEADS, LAYERS = 8, 1024, 512, 8, 4


class Norm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * self.weight


def rotate(x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    low, high = x.chunk(2, dim=-1)
    return torch.cat((low * cosine - high * sine, high * cosine + low * sine), dim=-1)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = Norm(), Norm()
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.up, self.down = nn.Linear(WIDTH, 6 * WIDTH, bias=False), nn.Linear(3 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
        q, k, v = self.qkv(self.before_attention(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(
            rotate(q, cosine, sine), rotate(k, cosine, sine), v, is_causal=True
        )
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        gate, value = self.up(self.before_mlp(x)).chunk(2, dim=-1)
        return x + self.down(functional.silu(gate) * value)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers, self.last = nn.ModuleList(Layer() for _ in range(LAYERS)), Norm()
        pairs = WIDTH // HEADS // 2
        angles = torch.outer(torch.arange(LENGTH), 10_000 ** (-torch.arange(pairs) / pairs))
        self.register_buffer("cosine", angles.cos())
        self.register_buffer("sine", angles.sin())
        self.bfloat16()

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, self.cosine, self.sine)
        return self.last(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(BATCH, LENGTH, WIDTH, dtype=torch.bfloat16)]
