"""Makes a build whose blocks and warps can be held back. It is `cuda/include/kopt_delays.h`, in PTX."""

import re

SCHEDULE = ".visible .const .align 4 .b8 __kopt_schedule[8];"
USUAL, BACKWARDS, STAGGERED, RANDOM_BLOCKS, RANDOM_WARPS = range(5)
AT_START, AFTER_BARRIER = 400 << 10, 4 << 10
FIRST_BLOCKS, RARELY = 1024, 64

# In a scope of their own, and with a prefix that Triton's registers and labels do not have.
REGISTERS = ".reg .b32 %k_kind, %k_cycles, %k_block, %k_step, %k_drawn, %k_a, %k_b; .reg .pred %k_p;"

WAIT = """
mov.u32 %k_a, %clock;
$k_wait:
mov.u32 %k_b, %clock; sub.u32 %k_b, %k_b, %k_a;
setp.lt.u32 %k_p, %k_b, %k_cycles;
@%k_p bra $k_wait;
bar.warp.sync 0xffffffff;
"""


def mix(x: str) -> str:
    return "\n".join(
        f"shr.u32 %k_a, {x}, {shift}; xor.b32 {x}, {x}, %k_a; mul.lo.u32 {x}, {x}, {factor};"
        for shift, factor in [(16, 0x9E3779B1), (15, 0x85EBCA6B), (16, 1)]
    )


START = f"""{{ {REGISTERS}
ld.const.u32 %k_kind, [__kopt_schedule];
ld.const.u32 %k_drawn, [__kopt_schedule+4];
mov.u32 %k_block, %ctaid.z; mov.u32 %k_step, %nctaid.z;
mov.u32 %k_a, %nctaid.y; mov.u32 %k_b, %ctaid.y;
mad.lo.u32 %k_block, %k_block, %k_a, %k_b; mul.lo.u32 %k_step, %k_step, %k_a;
mov.u32 %k_a, %nctaid.x; mov.u32 %k_b, %ctaid.x;
mad.lo.u32 %k_block, %k_block, %k_a, %k_b; mul.lo.u32 %k_step, %k_step, %k_a;
sub.u32 %k_step, %k_step, 1; min.u32 %k_step, %k_step, {FIRST_BLOCKS - 1}; add.u32 %k_step, %k_step, 1;
div.u32 %k_step, {AT_START}, %k_step;
{mix("%k_drawn")}
add.u32 %k_drawn, %k_drawn, %k_block;
{mix("%k_drawn")}
mov.u32 %k_b, %tid.x; shr.u32 %k_b, %k_b, 5;
setp.eq.u32 %k_p, %k_kind, {RANDOM_WARPS}; selp.u32 %k_b, %k_b, 0, %k_p;
add.u32 %k_cycles, %k_drawn, %k_b;
{mix("%k_cycles")}
rem.u32 %k_cycles, %k_cycles, {AT_START};
rem.u32 %k_a, %k_drawn, {RARELY}; setp.eq.u32 %k_p, %k_a, 0; selp.u32 %k_drawn, %k_cycles, 0, %k_p;
mul.lo.u32 %k_a, %k_step, %k_block;
setp.eq.u32 %k_p, %k_kind, {STAGGERED}; selp.u32 %k_cycles, %k_a, %k_cycles, %k_p;
add.u32 %k_a, %k_a, %k_step; sub.u32 %k_a, {AT_START}, %k_a;
setp.eq.u32 %k_p, %k_kind, {BACKWARDS}; selp.u32 %k_cycles, %k_a, %k_cycles, %k_p;
setp.ge.u32 %k_p, %k_block, {FIRST_BLOCKS}; selp.u32 %k_cycles, %k_drawn, %k_cycles, %k_p;
setp.eq.u32 %k_p, %k_kind, {USUAL}; selp.u32 %k_cycles, 0, %k_cycles, %k_p;
{WAIT}}}"""

AFTER = f"""{{ {REGISTERS}
ld.const.u32 %k_kind, [__kopt_schedule];
mov.u32 %k_a, %clock; mul.lo.u32 %k_a, %k_a, {0x9E3779B1}; shr.u32 %k_a, %k_a, 16;
rem.u32 %k_a, %k_a, {AFTER_BARRIER};
setp.eq.u32 %k_p, %k_kind, {RANDOM_WARPS}; selp.u32 %k_cycles, %k_a, 0, %k_p;
{WAIT}}}"""

ENTRY = re.compile(r"^\.visible \.entry [^{]*\{", re.MULTILINE)
BARRIER = re.compile(r"^[ \t]*(?:bar|barrier)(?:\.cta)?\.sync\b[^;\n]*;", re.MULTILINE)


def with_delays(ptx: str) -> str:
    """With a delay at the start of each kernel, and after each barrier of a block."""
    ptx = ENTRY.sub(lambda found: f"{found[0]}\n{START}", ptx)
    ptx = BARRIER.sub(lambda found: f"{found[0]}\n{AFTER}", ptx)
    return ptx.replace(".address_size 64", f".address_size 64\n{SCHEDULE}", 1)
