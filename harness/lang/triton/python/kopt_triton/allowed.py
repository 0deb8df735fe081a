"""All that a kernel file can name. Nothing here leads to a module, a frame or Python's own builtins.

Triton's front end calls whatever a jit function names, and its interpreter runs the function as it is.
"""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TYPES = names("""
    bfloat16 float16 float32 float64 float8e4b15 float8e4b8 float8e4nv float8e5 float8e5b16 int1 int8 int16
    int32 int64 uint8 uint16 uint32 uint64 pi32_t void const constexpr dtype pointer_type block_type tensor
    tensor_descriptor tuple PropagateNan TRITON_MAX_TENSOR_NUMEL
""")

OPERATIONS = names("""
    abs add advance arange argmax argmin associative_scan assume atomic_add atomic_and atomic_cas atomic_load
    atomic_max atomic_min atomic_or atomic_poll atomic_store atomic_xchg atomic_xor bitonic_merge broadcast
    broadcast_to cast cat cdiv ceil clamp condition cos cumprod cumsum debug_barrier device_assert
    device_print div_rn dot dot_scaled erf exp exp2 expand_dims expect_zero fdiv flip floor fma full gather
    histogram inline_asm_elementwise interleave join load load_tensor_descriptor log log2 make_block_ptr
    make_tensor_descriptor map_elementwise max max_constancy max_contiguous maximum min minimum mul
    multiple_of num_programs pair_uniform_to_normal permute philox philox_impl program_id rand rand4x randint
    randint4x randn randn4x range ravel reduce reduce_or reshape rsqrt sigmoid sin softmax sort split sqrt
    sqrt_rn squeeze static_assert static_print static_range store store_tensor_descriptor sub sum swizzle2d
    to_tensor topk trans uint_to_uniform_float umulhi unsqueeze view where xor_sum zeros zeros_like
""")

# Of tensors, descriptors, types and `PropagateNan`.
ATTRIBUTES = OPERATIONS | names("""
    T to item logical_and logical_or scatter shape strides numel dtype type value block_shape block_type
    element_ty scalar name itemsize primitive_bitwidth int_bitwidth fp_mantissa_width exponent_bias
    get_int_max_value get_int_min_value is_bf16 is_block is_bool is_floating is_fp16 is_fp32 is_fp64 is_fp8
    is_fp8e4nv is_fp8e5 is_int is_int1 is_int8 is_int16 is_int32 is_int64 is_int_signed is_int_unsigned is_ptr
    is_standard_floating is_uint8 is_uint16 is_uint32 is_uint64 ALL NONE
""")

BUILTINS = names("bool float int isinstance len list max min print range")
# The front end falls back on these two even where a function assigns to the name.
RESERVED = names("getattr hasattr")

LANGUAGE = "triton.language"
LIBDEVICES = (f"{LANGUAGE}.extra.libdevice", f"{LANGUAGE}.extra.cuda.libdevice")
MODULES = {
    "triton": names("cdiv next_power_of_2"),
    **{LANGUAGE + part: TYPES | OPERATIONS for part in ("", ".core", ".math", ".random", ".standard")},
    f"{LANGUAGE}.extra": names(""),
    f"{LANGUAGE}.extra.cuda": names("gdc_launch_dependents gdc_wait globaltimer num_threads num_warps smid"),
    **{module: names("") for module in LIBDEVICES},
}

JIT = "triton.jit"
JIT_OPTIONS = names("debug do_not_specialize do_not_specialize_on_alignment noinline")
# What a constant, a default or an annotation may call.
CONSTANT_CALLS = names(f"""
    float int max min triton.cdiv triton.next_power_of_2 {LANGUAGE}.constexpr {LANGUAGE}.core.constexpr
    {LANGUAGE}.pointer_type
""")


def is_member(path: str) -> bool:
    """Whether a dotted name is one of Triton's that a kernel may use."""
    module, _, name = path.rpartition(".")
    if module in LIBDEVICES:
        return not name.startswith("_") and name != "core"
    return name in MODULES.get(module, ())
