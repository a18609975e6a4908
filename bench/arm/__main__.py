"""Counts the Arm instructions in one warm run of Marquet on one thread.

Other flags, such as --precision f16 or --shape, go to `marquet bench`, and come after the models.
A model's inputs are the .npz file beside it, if there is one.
"""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

from bench.arm.counter import CORES, Block, Profile, binutil, count_marquet, function_of

INSTRUCTION_BYTES = 4
NAME_LIMIT = 150


def short_name(block: Block) -> str:
    return re.sub(r"marquet::(cpu::)?|\(anonymous namespace\)::|^void ", "", function_of(block))[:NAME_LIMIT]


def share_text(count: int, profile: Profile) -> str:
    return f"{count / 1e6:10.3f} M {count / profile.total():6.1%}"


def print_functions(profile: Profile, limit: int) -> None:
    functions = Counter[str]()
    for block, count in profile.items():
        functions[short_name(block)] += count
    for name, count in functions.most_common(limit):
        print(f"{share_text(count, profile)}  {name}")


def disassembly(block: Block) -> str:
    end = block.address + block.length * INSTRUCTION_BYTES
    span = (f"--start-address={block.address}", f"--stop-address={end}")
    listing = binutil("objdump", "--disassemble", "--no-show-raw-insn", *span, block.file)
    return "\n".join(re.findall(r"^ +\w+:\t[^<\n]*", listing, re.MULTILINE))


def print_blocks(profile: Profile, limit: int, within: str, *, disassemble: bool) -> None:
    hottest = [(block, count) for block, count in profile.most_common() if within in function_of(block)]
    for block, count in hottest[:limit]:
        runs = f"{block.length} instructions x {count // block.length:,}"
        print(f"{share_text(count, profile)}  {block.address:#x}  {runs}  {short_name(block)}")
        if disassemble:
            print(disassembly(block))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.arm", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("program", type=Path, help="the marquet program, built for aarch64")
    add("models", type=Path, nargs="+")
    add("--core", choices=CORES, default="a76", help="(%(default)s)")
    add("--functions", type=int, default=0, metavar="N", help="list the N functions that run the most")
    add("--blocks", type=int, default=0, metavar="N", help="likewise for blocks of straight-line code")
    add("--within", default="", metavar="TEXT", help="only blocks of functions with this in their name")
    add("--disassemble", action="store_true", help="show the listed blocks' instructions")
    options, flags = parser.parse_known_args()
    status = 0
    for model in options.models:
        inputs = ["--input", model.with_suffix(".npz")] if model.with_suffix(".npz").exists() else []
        try:
            profile = count_marquet(options.program, model, options.core, inputs + flags)
        except (OSError, RuntimeError) as error:
            print(f"{model.name}: {error}", file=sys.stderr)
            status = 1
            continue
        print(f"{model.name}: {profile.total() / 1e6:.3f} M instructions", flush=True)
        if options.functions:
            print_functions(profile, options.functions)
        if options.blocks:
            print("hottest blocks:")
            print_blocks(profile, options.blocks, options.within, disassemble=options.disassemble)
    return status


if __name__ == "__main__":
    sys.exit(main())
