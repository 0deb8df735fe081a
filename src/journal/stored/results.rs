//! The stored names of what the harness reports: devices, evaluations, plans, sweeps and measurements.

use kopt_harness::check::{Accuracy, Dropped, Implementation};
use kopt_harness::device::Waste;
use kopt_harness::evaluate::{CaseResult, Evaluation, Spent};
use kopt_harness::measure::{
    Baselines, Bound, Ceilings, Counters, OtherData, Ratio, Roofline, Slowdown, Standing, TorchTimes,
    Transfer, Variation,
};
use kopt_harness::spec::{
    Check, CheckRecord, Code, ComputeCapability, Configuration, DType, DeviceInfo, Geometry, Resolved,
    ResolvedLaunch, ResolvedMap, ResolvedScratch, Resources, Status, TensorMapLayout, Value, Verdict,
};
use kopt_harness::tune::{CaseFindings, Findings, ParameterFindings};
use kopt_harness::worker::Machine;

use super::form::{self, Stored};

object! { Machine { device, compiler, unconfined, gpus } }
object! { DeviceInfo {
    id, emulated, device, name, architecture, compute_capability, multiprocessor_count, l2_cache_bytes,
    warp_size, max_threads_per_block, max_threads_per_multiprocessor, max_block_dimensions,
    max_grid_dimensions, max_shared_memory_per_block_bytes, max_shared_memory_per_block_optin_bytes,
    max_shared_memory_per_multiprocessor_bytes, max_registers_per_block, max_registers_per_multiprocessor,
    total_memory_bytes, free_memory_bytes,
} }
object! { ComputeCapability { major, minor } }

object! { Evaluation {
    verdict, reason, emulated, geometric_mean_ms, memory_cost, cases, checks, dropped_probes, seed, warnings,
    compiler_log, check_seconds, probe_seconds, #[optional] accuracy, #[optional] weaknesses,
    #[optional] compiler,
} }
variants! { Verdict {
    Correct as "correct",
    Wrong as "wrong",
    CompileError as "compile_error",
    Crashed as "crashed",
    Timeout as "timeout",
    Unsupported as "unsupported",
} }
object! { CheckRecord { check, status, note } }
variants! { Check {
    Compile as "compile",
    Cases as "cases",
    Timing as "timing",
    ShapeProbes as "shape_probes",
    ValueProbes as "value_probes",
    RealValues as "real_values",
    Precision as "precision",
    MemoryProbes as "memory_probes",
    Memcheck as "memcheck",
    Racecheck as "racecheck",
} }
variants! { Status { Passed as "passed", Weakened as "weakened", Failed as "failed", Skipped as "skipped" } }
object! { Accuracy { error, plain_error, ratio, plain, output, input, narrower_type } }
object! { Dropped { probe, reason } }
object! { Spent { total, compile, sanitizer } }

object! { CaseResult {
    case_index, purpose, size_summary, shrunk_to, latency_ms, timed_launches, #[optional] timing,
    #[optional] prepare_ms, memory_cost, waste, counters, roofline, speedup_vs_vendor, plan, resources,
    #[optional] slowdown,
} }
object! { Slowdown { data, listed_ms } }
object! { OtherData { variation, only } }
variants! { Variation {
    Redrawn as "redrawn",
    ScaledUp as "scaled_up",
    ScaledDown as "scaled_down",
    Negated as "negated",
    Centred as "centred",
    Positive as "positive",
} }
object! { Waste { sectors, banks } }
object! { Counters {
    kernel, waste, dram_bytes, dram_percent, l2_percent, l1_percent, issue_percent, active_lanes,
    barrier_wait_percent, memory_wait_percent, #[optional] integer_percent, #[optional] special_percent,
} }
object! { Roofline { gb_per_s, tflops, percent_of_ceiling, bound, suspect, #[optional] avoidable } }
variants! { Bound {
    Memory as "memory",
    Arithmetic as "arithmetic",
    Float as "float",
    Integer as "integer",
    Special as "special",
    Latency as "latency",
} }
object! { Resources {
    registers, static_shared_bytes, stack_bytes, spill_store_bytes, spill_load_bytes, code,
} }
object! { Code {
    widest_load_bytes, async_copies, tensor_instructions, float64_instructions, #[optional] global_bytes,
    #[optional] integer_instructions, #[optional] special_instructions,
} }

object! { Resolved { configuration, scratch, tensor_maps, launches, #[optional] prepares } }
object! { Configuration { tuned, macros, #[unstored] entries } }
object! { ResolvedScratch { name, dtype, bytes, zeroed } }
object! { ResolvedMap { name, tensor, layout } }
object! { TensorMapLayout { dtype, dims, stride_bytes, tile, swizzle_bytes } }
object! { ResolvedLaunch { line, kernel, #[inline] geometry, arguments, #[optional] backward } }
object! { Geometry { grid, block, shared_memory_bytes, cluster, cooperative, #[optional] carveout } }
variants! { Value {
    Buffer(name) as "buffer",
    TensorMap(name) as "tensor_map",
    Scalar(number) as "scalar",
    Struct(fields) as "struct",
    Null as "null",
} }
variants! { DType {
    Bool as "bool",
    Int8 as "int8",
    Uint8 as "uint8",
    Int16 as "int16",
    Uint16 as "uint16",
    Int32 as "int32",
    Uint32 as "uint32",
    Int64 as "int64",
    Uint64 as "uint64",
    Float32 as "float32",
    Float64 as "float64",
    Float16 as "float16",
    Bfloat16 as "bfloat16",
    Float8E4m3 as "float8_e4m3",
    Float8E5m2 as "float8_e5m2",
} }

object! { Findings { knobs, space, tried, duplicates, unlaunchable, faulty, fault, seconds, cases } }
object! { CaseFindings { case_index, picked, picked_ms, default_ms, parameters } }
object! { ParameterFindings { name, best_ms } }

object! { Baselines { ceilings, transfers, vendor_ms, torch, #[optional] torch_error, warnings } }
object! { Ceilings {
    launch_ms, copy_gb_per_s, float32_tflops, float64_tflops, tensor_tflops, #[optional] tf32_tflops,
    #[optional] fp8_tflops, #[optional] int8_tops, #[optional] integer_tops, #[optional] special_tops,
    #[optional] tensor_peak_tflops,
} }
object! { Transfer { upload_ms, download_ms } }
object! { TorchTimes { eager_ms, compiled_ms, tf32, #[optional] cudnn_tf32 } }
object! { Standing { score, case_scores, case_launches, lead } }
object! { Ratio { speedup, interval } }
variants! { Implementation {
    Candidate(source) as "candidate",
    Kernel(source) as "kernel",
    Cublas as "cublas",
    Torch { compiled } as "torch",
    Script { source, compiled } as "script",
} }
