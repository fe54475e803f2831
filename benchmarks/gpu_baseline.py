"""A Llama decoder made fast in gpt-fast's way: a static cache, torch.compile with CUDA graphs, bfloat16 activations,
and int8 or int4 weights. The weights are random. The host never waits for a token while decoding."""

import time

import torch
import torch._inductor.config
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

torch._inductor.config.coordinate_descent_tuning = True
torch._inductor.config.triton.unique_kernel_names = True
_GROUP = 32


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, mode: str) -> None:
        super().__init__()
        self.mode, deviation = mode, inputs**-0.5
        if mode == "int4":
            nibbles = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8)
            self.weight = nn.Buffer(torch.ops.aten._convert_weight_to_int4pack(nibbles, 8))
            scale_and_zero = torch.tensor([deviation / 4, deviation / 8], dtype=torch.bfloat16)
            self.scales = nn.Buffer(scale_and_zero.repeat(inputs // _GROUP, outputs, 1))
        elif mode == "int8":
            self.weight = nn.Buffer(torch.randint(-127, 128, (outputs, inputs), dtype=torch.int8))
            self.scales = nn.Buffer(torch.full((outputs,), deviation / 64, dtype=torch.bfloat16))
        else:
            self.weight = nn.Buffer(torch.randn(outputs, inputs, dtype=torch.bfloat16) * deviation)

    def forward(self, x: Tensor) -> Tensor:
        if self.mode == "int4":
            return torch.ops.aten._weight_int4pack_mm(x, self.weight, _GROUP, self.scales)
        if self.mode == "int8":
            return functional.linear(x, self.weight.to(x.dtype)) * self.scales
        return functional.linear(x, self.weight)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Buffer(torch.ones(width, dtype=torch.bfloat16))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * self.gain


def turned(x: Tensor, turns: Tensor) -> Tensor:
    (a, b), (cosine, sine) = x.float().unflatten(-1, (-1, 2)).unbind(-1), turns[:, None].unbind(-1)
    return torch.stack([a * cosine - b * sine, b * cosine + a * sine], -1).flatten(-2).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, width: int, inner: int, heads: int, mode: str) -> None:
        super().__init__()
        self.heads, self.first_norm, self.second_norm = heads, Norm(width), Norm(width)
        self.qkv, self.out = Linear(width, 3 * width, mode), Linear(width, width, mode)
        self.gate, self.up, self.down = (
            Linear(width, inner, mode),
            Linear(width, inner, mode),
            Linear(inner, width, mode),
        )

    def forward(self, x: Tensor, positions: Tensor, turns: Tensor, mask: Tensor, cache: nn.Module) -> Tensor:
        q, k, v = self.qkv(self.first_norm(x)).view(len(x), 3, self.heads, -1).unbind(1)
        queries, keys, values = (each.transpose(0, 1)[None] for each in (turned(q, turns), turned(k, turns), v))
        cache.keys[:, :, positions], cache.values[:, :, positions] = keys, values
        attended = functional.scaled_dot_product_attention(queries, cache.keys, cache.values, mask[None, None])
        x = x + self.out(attended[0].transpose(0, 1).reshape(x.shape))
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Cache(nn.Module):
    def __init__(self, heads: int, length: int, size: int) -> None:
        super().__init__()
        self.keys, self.values = (nn.Buffer(torch.zeros(1, heads, length, size, dtype=torch.bfloat16)) for _ in "kv")


class Decoder(nn.Module):
    def __init__(self, config: dict, mode: str) -> None:
        super().__init__()
        width, self.heads = config["hidden_size"], config["num_attention_heads"]
        self.size, self.norm = width // self.heads, Norm(width)
        self.table = nn.Buffer(torch.randn(config["vocab_size"], width, dtype=torch.bfloat16))
        layers = (
            Layer(width, config["intermediate_size"], self.heads, mode) for _ in range(config["num_hidden_layers"])
        )
        self.layers, self.head = nn.ModuleList(layers), Linear(width, config["vocab_size"], mode)

    def make_room(self, length: int) -> None:
        with self.table.device:
            angles = torch.outer(torch.arange(length), 1e4 ** (torch.arange(0, self.size, 2) / -self.size))
            self.turns = nn.Buffer(torch.stack([angles.cos(), angles.sin()], -1))
            self.mask = nn.Buffer(torch.ones(length, length, dtype=torch.bool).tril())
            self.caches = nn.ModuleList(Cache(self.heads, length, self.size) for _ in self.layers)
        for buffer in self.buffers():
            torch._dynamo.mark_static_address(buffer)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x, turns, mask = self.table[tokens], self.turns[positions], self.mask[positions]
        for layer, cache in zip(self.layers, self.caches, strict=True):
            x = layer(x, positions, turns, mask, cache)
        return self.head(self.norm(x[-1:])).argmax(-1)


class Baseline:
    """As in gpt-fast by default, the cache is just long enough, decoding is compiled and prefill is not."""

    def __init__(self, config: dict, mode: str, device: str = "cuda") -> None:
        with torch.device(device):
            self._decoder, self._device = Decoder(config, mode), device
        self._step = torch.compile(self._decoder, mode="reduce-overhead", fullgraph=True)
        self._length = 0

    def _prefill(self, tokens: int, more: int) -> Tensor:
        if self._length != tokens + more:
            self._length = tokens + more
            self._decoder.make_room(-(-self._length // 8) * 8)
        positions = torch.arange(tokens, device=self._device)
        return self._decoder(positions, positions)

    @torch.no_grad()
    def prefill_seconds(self, tokens: int) -> float:
        self._prefill(tokens, 0).item()
        start = time.perf_counter()
        self._prefill(tokens, 0).item()
        return time.perf_counter() - start

    @torch.no_grad()
    def decode_seconds(self, context: int, steps: int) -> float:
        token, position = self._prefill(context, steps), torch.tensor([context], device=self._device)
        token.item()
        start = time.perf_counter()
        with sdpa_kernel(SDPBackend.MATH):  # so that the compiler writes attention's kernels
            for _ in range(steps):
                token = self._step(token, position).clone()
                position += 1
        token.item()
        return time.perf_counter() - start
