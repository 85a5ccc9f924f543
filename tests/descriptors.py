"""Finds a fault of ptxas in machine code for Hopper.

Short of uniform registers, ptxas 12.8 can drop the instructions that find a tensor-core operand's
place in shared memory, and use what the register held before. Such a place must follow from
constants and the thread's number alone.
"""

import re

REGISTER = re.compile(r"\b(U?R)(\d+)\b")


def _registers(operand, count=1):
    return {f"{kind}{int(n) + i}" for kind, n in REGISTER.findall(operand) for i in range(count)}


def stray_descriptors(listing):
    """The products in cuobjdump's listing whose descriptors depend on anything else."""
    sound, stray = set(), []
    for guard, name, rest in re.findall(r"\*/\s+(@\S+ )?([A-Z][\w.]+) (.*?);", listing):
        operands = [each for each in rest.split(", ") if not re.fullmatch(r"!?U?P\w", each.strip())]
        if name.startswith("HGMMA"):
            needed = _registers(re.search(r"gdesc\[\w+", rest)[0], 4)
            if not operands[1].startswith("gdesc"):  # the left factor is in registers
                needed -= _registers(re.search(r"gdesc\[\w+", rest)[0], 2)
            if not needed <= sound:
                stray.append(f"{name} {rest}")
        elif operands and REGISTER.fullmatch(operands[0].strip()) and "SETP" not in name:
            is_pair = ".64" in name or "WIDE" in name or name == "CS2R"
            written = _registers(operands[0], 4 if ".128" in name else 2 if is_pair else 1)
            read = _registers(" ".join(operands[1:]), 2 if ".64" in name else 1)
            is_outside = re.search(r"\[|CTAID", rest)  # memory, an argument or the program's number
            if (is_outside or not read <= sound) and not name.startswith("LDL"):  # or a spill
                sound -= written
            elif not guard or written <= sound:
                sound |= written
    return stray
