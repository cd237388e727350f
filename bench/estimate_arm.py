"""Estimates the ARM kernels' inner loops with llvm-mca. These are a model's figures, not timings.

Reads the objects of a cross build (scripts/test_arm.sh makes one) and prints a Markdown table.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

OBJDUMP = "aarch64-linux-gnu-objdump"
# LLVM gives the Cortex-A76 the A57's tables. The Neoverse N1 is the A76's server twin, and has its own.
PROCESSORS = {"neon": "cortex-a72", "dotprod": "neoverse-n1", "i8mm": "neoverse-n2"}
A76_DECODE = 4  # instructions a cycle
A76_DISPATCH = 8  # micro-operations a cycle
ITERATIONS = 200

# Multiply-adds in one instruction.
BYTE_PRODUCTS = {"smmla": 32, "sdot": 16, "smull": 8, "smull2": 8, "smlal": 8, "smlal2": 8}
FLOAT_PRODUCTS = {"fmla": 4}


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: str

    @property
    def target(self) -> int | None:
        """Where a branch within the function goes."""
        if not re.fullmatch(r"b|b\.\w+|[ct]bn?z", self.name):
            return None
        return int(self.operands.split()[-1], 16)


@dataclass(frozen=True)
class Kernel:
    title: str
    function: str  # a pattern for its name; of several that match, the one with the largest loop counts
    products: dict[str, int]


def kernels(source: Path) -> list[Kernel]:
    def number(header: str, enum: str, name: str) -> str:
        body = re.findall(rf"enum class {enum}\b[^{{]*{{([^}}]*)}}", (source / header).read_text())[0]
        value = -1
        for entry, given in re.findall(r"(\w+)(?: = (\d+))?", re.sub(r"//.*", "", body)):
            value = int(given) if given else value + 1
            if entry == name:
                return rf"\({enum}\){value}"
        raise SystemExit(f"{header} has no {enum}::{name}.")

    def weights(name: str) -> str:
        return number("quant/types.h", "WeightType", name)

    def cache(name: str) -> str:
        return number("compute/cache_shape.h", "KvType", name)

    # Tiles are shared by the types of one Scheme: parts, offset, largest quant, minimums.
    schemes = {"q4_0": "1, 8, 15", "q4_k": "1, 0, 15, true", "q6_k": "2, 32, 63", "q8_0": "1, 0, 255"}
    found = [
        Kernel(f"{name.upper()}, many tokens", rf"multiply_tiles<.*Scheme{{{scheme}(, false)?}}", BYTE_PRODUCTS)
        for name, scheme in schemes.items()
    ]
    found += [
        Kernel(f"{name.upper()}, one token", rf"multiply_directly<{weights(name)}, .*, 1>", BYTE_PRODUCTS)
        for name in schemes
    ]
    found += [
        Kernel(f"{name.upper()}, many tokens", rf"multiply_float_tile<{weights(name)},", FLOAT_PRODUCTS)
        for name in ("f16", "bf16")
    ]
    found += [
        Kernel(f"Attention {part}, {name} cache", rf"{function}<{cache(name)},", FLOAT_PRODUCTS)
        for name in ("f16", "q8_0")
        for part, function in (("keys", "score"), ("values", "mix"))
    ]
    return found


def run(*command: str, stdin: str = "") -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode != 0 or "not a recognized processor" in result.stderr:
        raise SystemExit(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


def disassemble(path: Path) -> dict[str, list[Instruction]]:
    functions: dict[str, list[Instruction]] = {}
    body: list[Instruction] = []
    for line in run(OBJDUMP, "--disassemble", "--demangle", "--no-show-raw-insn", str(path)).splitlines():
        if header := re.fullmatch(r"[0-9a-f]+ <(.*)>:", line):
            body = functions[re.sub(r"caravan::|cpu::|\(anonymous namespace\)::", "", header[1])] = []
        elif match := re.match(r" *([0-9a-f]+):\t(\S+)\s*([^</]*)", line):
            body.append(Instruction(int(match[1], 16), match[2], match[3].strip()))
    return functions


def shortest_cycle(body: list[Instruction], start: Instruction) -> list[Instruction]:
    """The shortest way from an instruction back to itself, which is its innermost loop without optional parts."""
    by_address = {instruction.address: instruction for instruction in body}
    came_from: dict[Instruction, Instruction] = {}
    queue = deque([start])
    while queue and start not in came_from:
        here = queue.popleft()
        for address in (None if here.name in ("b", "ret") else here.address + 4, here.target):
            if address in by_address and by_address[address] not in came_from:
                came_from[by_address[address]] = here
                queue.append(by_address[address])
    cycle = [came_from[start]] if start in came_from else []
    while cycle and cycle[-1] != start:
        cycle.append(came_from[cycle[-1]])
    return cycle[::-1]


def count_products(loop: list[Instruction], kernel: Kernel) -> int:
    return sum(kernel.products.get(i.name, 0) for i in loop if i.operands.startswith("v"))


def hot_loop(functions: dict[str, list[Instruction]], kernel: Kernel) -> list[Instruction]:
    loops: list[list[Instruction]] = []
    for name, body in functions.items():
        unseen = [i for i in body if count_products([i], kernel)] if re.search(kernel.function, name) else []
        while unseen:
            loops.append(shortest_cycle(body, unseen[0]))
            seen = set(loops[-1])
            unseen = [i for i in unseen[1:] if i not in seen]
    if not any(loops):
        raise SystemExit(f"Found no loop for {kernel.title} in a function like {kernel.function}.")
    return max(loops, key=lambda loop: count_products(loop, kernel))


def assembly(loop: list[Instruction]) -> str:
    lines = ["top:"]
    for instruction in loop:
        has_address = instruction.target is not None or instruction.name == "adrp"
        operands = re.sub(r"\w+$", "top", instruction.operands) if has_address else instruction.operands
        lines.append(f"{instruction.name} {operands}")
    return "\n".join(lines) + "\n"


def cycles(loop: list[Instruction], mca: str, processor: str, *more: str) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={processor}", "-mattr=+dotprod,+i8mm", f"-iterations={ITERATIONS}", *more]
    report = run(mca, *options, stdin=assembly(loop))
    if processor.startswith("neoverse") and "A57Unit" in report:
        raise SystemExit(f"{mca} models {processor} with the Cortex-A57's tables. Name a newer one with --mca.")
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def estimate(loop: list[Instruction], products: int, mca: str, processor: str) -> str:
    text = f"{products / cycles(loop, mca, processor):.1f}"
    if processor == "neoverse-n1":
        # LLVM lets this core start three micro-operations a cycle, and counts most vector loads as two.
        wide = max(cycles(loop, mca, processor, f"-dispatch={A76_DISPATCH}"), len(loop) / A76_DECODE)
        text += f" to {products / wide:.1f}"
    stack = sum("[sp" in i.operands and i.operands[0] in "qdsv{" for i in loop)
    return f"{text} ({stack} on the stack)" if stack else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the cross build's folder")
    parser.add_argument("--mca", default="llvm-mca", help="the program; version 14 is too old, and 22 works")
    parser.add_argument("--processor", help="one model for all instruction sets, in place of a typical one for each")
    parser.add_argument("--loops", action="store_true", help="also print each loop, to standard error")
    args = parser.parse_args()
    for program in (OBJDUMP, args.mca):
        if shutil.which(program) is None:
            parser.error(f"{program} is not installed")

    chosen = kernels(Path(__file__).resolve().parents[1] / "src")
    rows = {kernel.title: [kernel.title] for kernel in chosen}
    heading = ["Multiply-adds per cycle, estimated"]
    for isa, typical in PROCESSORS.items():
        processor = args.processor or typical
        path = args.build / f"src/cpu/CMakeFiles/cpu_kernels_{isa}.dir/kernels/table.cpp.o"
        if not path.is_file():
            parser.error(f"{path} is missing; scripts/test_arm.sh builds it")
        functions = disassemble(path)
        heading.append(f"`{isa}` on {processor}")
        for kernel in chosen:
            loop = hot_loop(functions, kernel)
            if args.loops:
                print(f"// {isa}: {kernel.title}\n{assembly(loop)}", file=sys.stderr)
            rows[kernel.title].append(estimate(loop, count_products(loop, kernel), args.mca, processor))

    print(re.findall(r"LLVM version \S+", run(args.mca, "--version"))[0], end="\n\n")
    for row in (heading, ["---"] * len(heading), *rows.values()):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
