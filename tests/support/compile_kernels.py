"""Compiles each kernel to machine code, for each capability given as an argument. Needs no GPU.

The launches are those of one layer of Orpheus-3B in each precision, and of all of SNAC in both of
its types. Triton's own code binds their arguments, as it would on that card. A kernel may have
several variants for one type, such as the tiles of the int8 product. The cards take turns at those,
so each card compiles every kernel in every type, and each variant is compiled for some card.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tts_engine.models.orpheus.shapes import ORPHEUS_3B
from tts_engine.nn.llm import int8_kernel
from tts_engine.nn.llm import kernels as llm_kernels
from tts_engine.nn.llm.config import LlamaConfig
from tts_engine.nn.llm.model import Llama
from tts_engine.nn.llm.weights import random_checkpoint
from tts_engine.nn.placement import quantizations_for
from tts_engine.nn.snac import kernels as snac_kernels
from tts_engine.nn.snac.network import Network
from tts_engine.nn.snac.ops import Cursor
from tts_engine.nn.snac.weights import random_snac

CPU = torch.device("cpu")
ROW = torch.zeros(1, dtype=torch.int64)
# Stands in for Triton's driver. Each capability is a device, with compiled kernels of its own.
card = SimpleNamespace(
    get_current_device=lambda: card.capability,
    get_current_stream=lambda _: 0,
    get_current_target=lambda: GPUTarget("cuda", card.capability, 32),
)


def run_llm(quantization):
    config = replace(LlamaConfig.from_json(ORPHEUS_3B), layers=1, vocab_size=16)
    weights = random_checkpoint(config, CPU, torch.bfloat16).load(quantization)
    llama = Llama(weights, llm_kernels, slots=1, pages=71, context=4544)
    # Only int8 compiles for the batch. The others would also multiply it here, on the CPU.
    for rows in (1, *int8_kernel.TILES, 1500) if quantization == "int8" else (1,):
        llama(*[ROW.repeat(rows)] * 3)
    for count in (4096, 4112):
        logits, seen = torch.zeros(1, count).bfloat16(), torch.zeros(1, 4112).bool()
        llm_kernels.sample(logits, seen, torch.zeros(1, 4), torch.zeros(1))


def run_snac(dtype):
    network = Network(random_snac(), 1, snac_kernels, CPU, dtype)
    network(ROW.expand(1, 1, 7), Cursor(ROW, ROW, ROW, ROW), ROW)


def variants_of(run, *args):
    """By kernel, one launch for each variant that a start would have to compile."""
    variants = defaultdict(dict)

    def note_in_place_of_launching(kernel, grid):
        def launch(*args, **options):
            *_, bind = kernel.device_caches[card.capability]
            key = repr(bind(*args, **options)[1:])
            compile_it = partial(kernel.run, *args, grid=grid, warmup=True, **options)
            variants[kernel.__name__].setdefault(key, compile_it)

        return launch

    triton.JITFunction.__getitem__ = note_in_place_of_launching
    run(*args)
    return {name: list(launches.values()) for name, launches in variants.items()}


def describe(kernel):
    with NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {
        "name": kernel.name,
        "shared": kernel.metadata.shared,
        "registers": registers,
        "spilled": spilled,
        "narrow_stores": len(re.findall(r"st\.global\.b(?:8|16)\b", kernel.asm["ptx"])),
        "atomics": len(re.findall(r"\b(?:atom|red)\.", kernel.asm["ptx"])),
    }


def main(capabilities):
    torch.set_num_threads(1)
    triton.runtime.driver.set_active(card)
    card.capability = capabilities[0]
    parts = {each or "bf16": variants_of(run_llm, each) for each in (None, "int8", "fp8")}
    parts["snac fp16"] = variants_of(run_snac, torch.float16)
    parts["snac float32"] = variants_of(run_snac, torch.float32)

    compiled, usage = defaultdict(list), cache(describe)
    for part, kernels in parts.items():
        cards = [
            c for c in capabilities if part != "fp8" or part in quantizations_for(divmod(c, 10))
        ]
        for turn, card.capability in enumerate(cards):
            for launches in kernels.values():
                kernel = launches[turn % len(launches)]()
                compiled[card.capability].append(
                    {"part": part, "sm": card.capability, **usage(kernel)}
                )
    counts = {part: {name: len(each) for name, each in parts[part].items()} for part in parts}
    print(json.dumps({"variants": counts, "compiled": compiled}))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
