"""Compiles each kernel to machine code, for the capability given as an argument. Needs no GPU.

The launches are those of one layer of Orpheus-3B and of SNAC, and Triton's own code
binds their arguments, as it would on that card.
"""

import re
import subprocess
import sys
from dataclasses import replace
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tts_engine.llm import kernels as llm_kernels
from tts_engine.llm.config import LlamaConfig
from tts_engine.llm.model import Llama
from tts_engine.llm.weights import random_checkpoint
from tts_engine.orpheus.shapes import ORPHEUS_3B
from tts_engine.snac import kernels as snac_kernels
from tts_engine.snac.network import Network
from tts_engine.snac.ops import Cursor
from tts_engine.snac.weights import random_snac

CAPABILITY, PARTS = int(sys.argv[1]), sys.argv[2:]
CPU = torch.device("cpu")
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", CAPABILITY, 32),
    )
)
built = {}


def compile_in_place_of_launching(kernel, grid):
    def launch(*args, **options):
        # SNAC's later layers differ only in their sizes, and take a second or two each.
        if sum(each.name == kernel.__name__ for each in built.values()) < 3:
            compiled = kernel.run(*args, grid=grid, warmup=True, **options)
            built[compiled.hash] = compiled

    return launch


triton.JITFunction.__getitem__ = compile_in_place_of_launching
row = torch.zeros(1, dtype=torch.int64)

for precision in {"bf16", "fp8"}.intersection(PARTS):
    config = replace(LlamaConfig.from_json(ORPHEUS_3B), layers=1, vocab_size=16)
    weights = random_checkpoint(config, CPU, torch.bfloat16).load(
        "fp8" if precision == "fp8" else None
    )
    Llama(weights, llm_kernels, seats=1, pages=71, context=4544)(row, row, row)
    for count in (4096, 4112):
        logits, seen = torch.zeros(1, count).bfloat16(), torch.zeros(1, 4112).bool()
        llm_kernels.sample(logits, seen, torch.zeros(1, 4), torch.zeros(1))
if "snac" in PARTS:
    network = Network(random_snac(), 1, snac_kernels, CPU, torch.float16)
    network(row.expand(1, 1, 7), Cursor(row, row, row, row), row)

for kernel in built.values():
    with NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    print(kernel.name, kernel.metadata.shared, registers, spilled)
