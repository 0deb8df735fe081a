"""Compiles functions up to the graph that Inductor would lower, and runs that graph with its parts replaced."""

import itertools

import torch
from functorch.compile import make_boxed_func
from kopt_bridge.parts import cut, define, example, replace
from torch._inductor.compile_fx import compile_fx
from torch._inductor.fx_passes.post_grad import view_to_reshape

NUMBERS = itertools.count()


class Replacer:
    """Replaces each part by its own reference, and notes what that is called with."""

    def __init__(self, choose=list):
        self.choose, self.parts, self.examples = choose, [], {}

    def __call__(self, graph):
        parts = cut(graph)
        self.parts += parts
        for part in self.choose(parts):
            replace(graph, part, define(f"kopt_test::part{next(NUMBERS)}", part, self.watched(part)))
        graph.lint()

    def watched(self, part):
        function = part.function()

        def call(*arguments):
            # As Inductor would.
            arguments = [each.contiguous() if isinstance(each, torch.Tensor) else each for each in arguments]
            seen = example(arguments) | {"ms": 1.0}
            self.examples.setdefault(part.key, {})[str(seen["sizes"])] = seen
            return function(*arguments)

        return call

    @property
    def names(self):
        return [part.name for part in self.parts]

    def named(self, name):
        return next(part for part in self.parts if part.name == name)


def compiled(function, change=lambda graph: None, **options):
    """No code is generated, which would take far longer."""

    def run_as_it_is(module, inputs, **_):
        view_to_reshape(module)
        change(module.graph)
        module.recompile()
        return make_boxed_func(module)

    def backend(module, inputs):
        with torch._functorch.config.patch(enable_autograd_cache=False):
            return compile_fx(module, inputs, inner_compile=run_as_it_is)

    torch._dynamo.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def llama(layers):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 128, "intermediate_size": 168, "vocab_size": 200, "num_hidden_layers": layers}
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2)).bfloat16()


def decode(model, change, tokens=(7, 8)):
    """The logits of each token, and the cache after them."""
    from transformers import StaticCache

    cache, step = StaticCache(config=model.config, max_cache_len=21), compiled(model.eval(), change)
    with torch.no_grad():
        model(torch.arange(5)[None], past_key_values=cache)
        logits = [step(torch.tensor([[token]]), past_key_values=cache).logits for token in tokens]
    return logits, [(layer.keys, layer.values) for layer in cache.layers]
