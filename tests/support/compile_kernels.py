"""Compiles each kernel to machine code, for the capability given as an argument. Needs no GPU.

The launches are those of one layer of Orpheus-3B in each precision that the card has, and of all of
SNAC in both of its types. Triton's own code binds their arguments, as it would on that card. Each
compiled variant is printed as a line of JSON.
"""

import json
import re
import subprocess
import sys
from dataclasses import replace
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


def compiled_by(run, *args):
    built = {}

    def compile_in_place_of_launching(kernel, grid):
        def launch(*args, **options):
            compiled = kernel.run(*args, grid=grid, warmup=True, **options)
            built[compiled.hash] = compiled

        return launch

    triton.JITFunction.__getitem__ = compile_in_place_of_launching
    run(*args)
    return built.values()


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


def main(capability):
    torch.set_num_threads(1)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    quantizations = quantizations_for(divmod(capability, 10))
    parts = {each or "bf16": (run_llm, each) for each in (None, *quantizations)}
    parts |= {"snac fp16": (run_snac, torch.float16), "snac float32": (run_snac, torch.float32)}
    for part, work in parts.items():
        for kernel in compiled_by(*work):
            print(json.dumps({"part": part, **describe(kernel)}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
