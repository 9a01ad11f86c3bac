"""Compiles each kernel to machine code for an A100 and an H100, at Orpheus-3B's shapes.

This needs no GPU. The arguments come from the real launchers.
"""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tts_engine.llm import kernels
from tts_engine.llm.ops import Places

TYPES = {
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.int64: "*i64",
    int: "i32",
    float: "fp32",
}


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *args, **options):
        signature, constants, aligned = {}, {}, {}
        for param, arg in zip(self.kernel.params, args, strict=True):
            if param.is_constexpr:
                signature[param.name], constants[param.name] = "constexpr", arg
            else:
                signature[param.name] = TYPES[getattr(arg, "dtype", type(arg))]
            if isinstance(arg, torch.Tensor):
                aligned[param.num,] = [["tt.divisibility", 16]]
        for capability in (80, 90):
            source = ASTSource(self.kernel, signature, constants, aligned)
            built = triton.compile(source, GPUTarget("cuda", capability, 32), options)
            assert built.asm["cubin"]
            assert built.metadata.shared < 99 * 1024  # what a consumer card has
            print(built.name, capability, built.metadata.shared)


def half(*shape):
    return torch.empty(shape, dtype=torch.bfloat16)


for name, value in list(vars(kernels).items()):
    if isinstance(value, triton.JITFunction):
        setattr(kernels, name, Compiler(value))

places = Places(*(torch.zeros(shape, dtype=torch.int64) for shape in (2, 2, (3, 73))))
cache = half(2, 4, 8, 64, 128)
kernels.add_norm(half(2, 3072), half(2, 3072), half(3072), 1e-5)
queries = kernels.rotate_and_store(half(2, 40 * 128), torch.empty(64, 2, 64), cache, places)
kernels.attend(queries, cache, places)
kernels.gate(half(2, 2 * 8192))
