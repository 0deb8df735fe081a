//! Compiles real kernels. Run with `cargo test --test suite nvrtc:: -- --include-ignored`; no GPU is needed.

use kopt_harness::lang::cuda::{Nvrtc, Toolkit};
use kopt_harness::lang::{Image, Parameter, Source, Unit};
use kopt_harness::spec::{ComputeCapability, DType, Fault, Verdict};

const HOPPER: ComputeCapability = ComputeCapability { major: 9, minor: 0 };

const HOST_HEADERS: &str = "cstdint stdint.h cstddef stddef.h math.h cmath cfloat float.h climits \
    limits.h limits stdio.h cstdio stdlib.h cstdlib string.h cstring assert.h cassert type_traits utility \
    algorithm cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h math_constants.h";
const CUDA_HEADERS: &str = "cuda_fp16.h cuda_bf16.h cuda_fp8.h mma.h cuda_pipeline.h cooperative_groups.h \
    cooperative_groups/reduce.h cuda/barrier cuda/pipeline cuda/atomic cuda/std/limits cuda/std/cmath \
    cuda/std/complex cuda/std/tuple cuda/std/bit cuda/std/optional cuda/std/span cuda/std/functional \
    cuda/std/chrono cuda/ptx cuda/std/array cuda/std/cstdint \
    cub/block/block_reduce.cuh cub/block/block_scan.cuh cub/warp/warp_reduce.cuh \
    cub/block/block_load.cuh cub/block/block_store.cuh cub/block/block_radix_sort.cuh";

fn nvrtc() -> Nvrtc {
    Nvrtc::open(&Toolkit::find(None).unwrap()).unwrap()
}

fn unit(source: &str, kernels: &[&str]) -> Unit {
    Unit {
        max_registers: None,
        entries: Vec::new(),
        source: Source::cuda(source),
        kernels: kernels.iter().map(|name| name.to_string()).collect(),
    }
}

fn compile(source: &str, kernels: &[&str]) -> Result<Image, String> {
    nvrtc().compile(&unit(source, kernels), HOPPER).map_err(|fault| match fault {
        Fault::Kernel(rejection) if rejection.verdict == Verdict::CompileError => rejection.reason,
        other => panic!("{other:?}"),
    })
}

/// Compiles kernel `k`, which must draw no warning.
#[track_caller]
fn clean(source: &str) -> Image {
    let image = compile(source, &["k"]).unwrap_or_else(|log| panic!("{log}\nin:\n{source}"));
    assert!(image.log.is_empty(), "{}\nin:\n{source}", image.log);
    image
}

fn includes<'a>(headers: impl Iterator<Item = &'a str>) -> String {
    headers.map(|header| format!("#include <{header}>\n")).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn kernels_are_found_by_their_cpp_names_whatever_macros_are_defined() {
    let source = "#define T 1\n#define N 2\n#define P 3\n#define F 4\n#define codes 5\n#define TILE 8\n\
        float twice(float x) { return 2 * x; }
        extern \"C\" __global__ void plain(const float* __restrict__ x, half* y, size_t n,
                                           float4* v, int2 s) {}
        namespace ns { static __global__ void mapped(const __grid_constant__ CUtensorMap map, bool b) {} }
        template <class E, int Size> __global__ void tiled(E* x) {
            __shared__ E tile[Size];
            tile[threadIdx.x] = twice(*x);
            __syncthreads();
            *x = tile[0];
        }
        __global__ void bare() {}";
    let image = compile(source, &["plain", "ns::mapped", "tiled<float, TILE>", "bare", "plain"]).unwrap();
    let [plain, mapped, tiled, bare, again] = &image.kernels[..] else { panic!("{:?}", image.kernels) };
    let pointer = |element| Parameter::Pointer { element };
    let (floats, halves) = (pointer(Some(DType::Float32)), pointer(Some(DType::Float16)));
    assert_eq!(
        plain.parameters,
        [floats, halves, Parameter::Scalar(DType::Uint64), pointer(None), Parameter::Other]
    );
    assert_eq!(mapped.parameters, [Parameter::TensorMap, Parameter::Scalar(DType::Bool)]);
    assert_eq!((plain.symbol.as_str(), tiled.symbol.as_str()), ("plain", "_Z5tiledIfLi8EEvPT_"));
    assert_eq!(tiled.resources.unwrap().static_shared_bytes, 32);
    assert!(bare.parameters.is_empty() && bare.resources.unwrap().registers > 0);
    assert_eq!(plain, again);
    assert!(image.bytes.starts_with(b"\x7fELF"));
}

#[test]
#[ignore = "needs NVRTC"]
fn errors_say_where_and_what() {
    let cases = [
        ("#line 40 \"kernel.cu\"\n__global__ void k() { oops; }", "k", "kernel.cu(40): error"),
        ("__global__ void k() {}\noops", "k", "kernel.cu(2): error"),
        ("__global__ void k() {}", "other", "`other`: the file defines no kernel of that name"),
        ("namespace ns {}", "ns::k", "defines no kernel of that name"),
        ("__global__ void k(int) {}\n__global__ void k(float) {}", "k", "`k`: that name is overloaded"),
        ("template <int N> __global__ void k() {}", "k", "it is a template"),
        ("__device__ void k() {}", "k", "must name one `__global__` function"),
        ("#include <vector>", "k", "cuda/std"),
        ("__global__ void k() { asm(\"oops;\"); }", "k", "oops"),
        (
            "__global__ void k(int* x) { __shared__ int s[99999]; s[*x] = 1; *x = s[1]; }",
            "k",
            "too much shared",
        ),
        ("__device__ int f();\n__global__ void k(int* x) { *x = f(); }", "k", "Unresolved extern"),
        ("__global__ void k() {}", "k\n#include <x>", "not a kernel's name"),
    ];
    for (source, kernel, expected) in cases {
        let log = compile(source, &[kernel]).unwrap_err();
        assert!(
            log.contains(expected) && !log.contains("__kopt") && !log.contains("ptxas info"),
            "{source}\n{log}"
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn an_unknown_architecture_is_not_the_kernels_fault() {
    let fault = nvrtc().compile(&unit("", &[]), ComputeCapability { major: 99, minor: 0 }).unwrap_err();
    assert!(
        matches!(&fault, Fault::Harness(error) if error.to_string().contains("a newer CUDA")),
        "{fault:?}"
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn common_names_need_no_include() {
    clean(
        "constexpr float lowest = -INFINITY;
        struct Pair { int a; double b; };
        static_assert(sizeof INFINITY == 4 && sizeof NAN == 4 && NAN != NAN);
        static_assert(lowest < -FLT_MAX && INT_MAX == 0x7fffffff && offsetof(Pair, b) == 8);
        static_assert(sizeof(CUtensorMap) == 128 && alignof(CUtensorMap) == 64);
        __global__ void k(half* h, __nv_bfloat16* b, __nv_fp8_e4m3* q, uint32_t u, int64_t i, uint n) {
            *h = __float2half(NAN + M_PI + float(*b) + float(*q) + uintptr_t(h) + std::exp(1.0f) + sqrt(n));
        }",
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn a_kernel_may_declare_the_integer_types_itself() {
    let declarations = [
        "typedef unsigned int uint32_t; typedef unsigned long long uint64_t; typedef long long int64_t;",
        "typedef unsigned long uint64_t; typedef long int int64_t; typedef size_t uintptr_t;",
        "typedef char int8_t; typedef unsigned char uint8_t;",
        "using uint32_t = unsigned; using uint64_t = unsigned long; using uint = unsigned;",
    ];
    for declarations in declarations {
        let image =
            clean(&format!("{declarations}\n#include <cuda_pipeline.h>\n__global__ void k(uint64_t) {{}}"));
        assert_eq!(image.kernels[0].parameters, [Parameter::Scalar(DType::Uint64)]);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn host_headers_coexist_with_cudas_in_either_order() {
    let kernel = "namespace cg = cooperative_groups;
        static_assert(std::is_same_v<std::conditional_t<true, std::uint8_t, int>, unsigned char>);
        static_assert(std::numeric_limits<short>::min() == SHRT_MIN && std::max({1, 3, 2}) == 3);
        static_assert(std::numeric_limits<float>::max() == cuda::std::numeric_limits<float>::max());
        constexpr float lowest = -INFINITY;
        __global__ void k(float* x, half* h) {
            using Reduce = cub::BlockReduce<float, 128>;
            using Scan = cub::BlockScan<float, 128>;
            __shared__ Reduce::TempStorage reduce;
            __shared__ Scan::TempStorage scan;
            float v = std::clamp(std::exp(x[threadIdx.x]), lowest, CUDART_PI_F), w = float(*h) + NAN;
            std::swap(v, w);
            assert(!std::isnan(v));
            v = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), std::move(v), cg::plus<float>());
            Scan(scan).InclusiveSum(v, v);
            v = Reduce(reduce).Sum(std::min(v, std::numeric_limits<float>::infinity()));
            std::memcpy(x, &v, sizeof v);
        }";
    let headers = || HOST_HEADERS.split(' ').chain(CUDA_HEADERS.split(' '));
    for headers in [includes(headers()), includes(headers().rev())] {
        assert_eq!(clean(&(headers + kernel)).constants, [""; 0]);
    }
    clean("#include \"cuda_runtime.h\"\n#include \"mma.h\"\n__global__ void k() {}");
    let late = includes(HOST_HEADERS.split(' '));
    clean(&format!(
        "#define T 1\n#define N 2\n{late}using namespace std;\n\
         __global__ void k(float* x) {{ *x = max(exp(*x), 1.f); }}"
    ));
}

#[test]
#[ignore = "needs NVRTC"]
fn writable_variables_are_refused_by_name() {
    let cases = [
        ("__device__ int calls;", "*x = calls++;"),
        ("__device__ int calls[2] = {1, 2};", "*x = calls[*x]++;"),
        ("__device__ int calls;", ""),
        ("static __device__ char calls;", "*x = calls++;"),
        ("__managed__ int calls;", "*x = calls++;"),
        ("int calls;", "*x = calls++;"),
        ("namespace { __device__ int calls; }", "*x = calls++;"),
        ("namespace cuda { __device__ int calls; }", "*x = cuda::calls++;"),
        ("__device__ const int* calls;", "*x = *calls++;"),
        ("template <int> __device__ int calls;", "*x = calls<1>++;"),
        ("#define JOIN(a, b) a##b\n__device__ int JOIN(ca, lls);", "*x = JOIN(ca, lls)++;"),
        ("#define JOIN(a, b) a##b", "static int JOIN(ca, lls); *x = JOIN(ca, lls)++;"),
        ("", "static int calls = 3; *x = calls++;"),
        ("int next() { static int calls; return calls++; }", "const int calls = next(); *x = calls;"),
        ("", "asm volatile(\".global .u32 calls; atom.global.add.u32 %0, [calls], 1;\" : \"=r\"(*x));"),
    ];
    for (declaration, body) in cases {
        let source = format!("{declaration}\n__global__ void k(int* x) {{ {body} }}");
        let log = compile(&source, &["k"]).err().unwrap_or_default();
        assert!(
            log.contains("calls") && log.contains("no state survives a call; use `scratch`"),
            "{source}\n{log}"
        );
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn constant_data_is_allowed_and_listed() {
    let image = clean(
        "#define TABLE(name) const __device__ int name##_table[2] = {5, 6}
        using Fixed = const int;
        constexpr int ROWS = 4, COLS = 2;
        template <int N> struct Tile { static constexpr int size = N, steps[2] = {N, 9}; };
        const __device__ int table[ROWS] = {1, 2, 3, 4};
        __device__ Fixed aliased[COLS] = {7, 8};
        TABLE(pasted);
        __constant__ int weights[2] = {1, 2};
        __global__ void k(int* x, double* y) {
            static const int local[3] = {4, 5, 6};
            const int automatic[40] = {1, 5, 7, 2, 9, 3, 4, 8, 6, 11, 13};
            static __shared__ int tile[2];
            const int i = tile[*x] = x[1];
            *x = table[i] + aliased[i] + pasted_table[i] + weights[i] + local[i] + automatic[i] + tile[0];
            *y = sin(*y) + tanf(i) + lgamma(*y) + Tile<3>::size + Tile<3>::steps[i];
            printf(\"%d %s\", i, __func__);
            assert(i);
        }",
    );
    let mut constants = image.constants;
    constants.sort();
    assert_eq!(constants, ["_ZN4TileILi3EE5stepsE", "_ZZ1kPiPdE5local", "aliased", "pasted_table", "table"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_users_file_never_reaches_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let secret = folder.path().join("secret.txt");
    std::fs::write(&secret, "hunter2 hunter2\n").unwrap();
    let secret = secret.display();
    let sources = [
        format!("#include \"{secret}\""),
        format!("#include <{}{secret}>", "../".repeat(20)),
        format!("#define FILE \"{secret}\"\n#include FILE"),
        format!("#line 1 \"{secret}\"\noops"),
        "#include \"Cargo.toml\"".to_owned(),
    ];
    for source in sources {
        let log = compile(&source, &[]).unwrap_err();
        assert!(log.contains("is refused") || log.contains("cannot open source file"), "{log}");
        assert!(!log.contains("hunter2"), "{log}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_toolkit_header_cannot_be_made_to_quote_a_users_file() {
    let (headers, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let secret = elsewhere.path().join("secret.txt");
    std::fs::write(&secret, "hunter2 hunter2\n").unwrap();
    // Thrust picks its back end like this.
    std::fs::write(headers.path().join("relay.h"), "#include BACK_END\n").unwrap();
    let toolkit = Toolkit { includes: vec![headers.path().into()], ..Toolkit::find(None).unwrap() };
    let source = format!("#define BACK_END \"{}\"\n#include <relay.h>", secret.display());
    let fault = format!("{:?}", Nvrtc::open(&toolkit).unwrap().compile(&unit(&source, &[]), HOPPER));
    assert!(fault.contains("withheld") && !fault.contains("hunter2"), "{fault}");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_toolkit_without_headers_compiles_plain_kernels_and_explains_the_rest() {
    let nvrtc = Nvrtc::open(&Toolkit { includes: vec![], ..Toolkit::find(None).unwrap() }).unwrap();
    nvrtc.compile(&unit("#include <cstdint>\n__global__ void k(uint8_t*) {}", &["k"]), HOPPER).unwrap();
    let fault = format!("{:?}", nvrtc.compile(&unit("__global__ void k(half*) {}", &["k"]), HOPPER));
    assert!(fault.contains("without cuda_fp16.h") && fault.contains("pip install"), "{fault}");
}

#[test]
fn a_library_that_cannot_be_loaded_is_an_error_with_a_fix() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let library = file.path().to_owned();
    let toolkit =
        Toolkit { library, builtins: None, includes: vec![], version: (12, 4), origin: "test".into() };
    let error = Nvrtc::open(&toolkit).err().unwrap().to_string();
    assert!(error.contains("cannot load NVRTC 12.4") && error.contains("nvidia-cuda-nvrtc-cu12"), "{error}");
}

/// Confinement binds the calling thread and its descendants, so the other tests stay free.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs NVRTC"]
fn the_toolkits_own_files_are_enough_to_compile() {
    use kopt_harness::support::confine;
    use kopt_harness::support::confine::Policy;

    let toolkit = Toolkit::find(None).unwrap();
    let nvrtc = Nvrtc::open(&toolkit).unwrap();
    let source =
        "#include <mma.h>\n#include <cuda/std/array>\n__global__ void k(float* x) { *x = sinf(*x); }";
    let confined = std::thread::spawn(move || {
        confine::this_process(&Policy { read: toolkit.readable(), ..Policy::default() });
        nvrtc.compile(&unit(source, &["k"]), HOPPER)
    });
    assert!(confined.join().unwrap().unwrap().kernels[0].resources.is_some());
}

#[test]
#[ignore = "needs NVRTC"]
fn a_tensor_map_may_be_the_authors_own_struct_and_registers_can_be_capped() {
    let source = "struct alignas(64) Mine { char bytes[128]; };
        __global__ void k(const __grid_constant__ Mine map, volatile float* y) {
            float v[64];
            for (int j = 0; j < 64; ++j) v[j] = y[j];
            for (int j = 0; j < 64; ++j) y[j] = v[63 - j] + map.bytes[0];
        }";
    let kernel = |max_registers| {
        nvrtc().compile(&Unit { max_registers, ..unit(source, &["k"]) }, HOPPER).unwrap().kernels.remove(0)
    };
    assert_eq!(kernel(None).parameters[0], Parameter::TensorMap);
    assert!(
        kernel(None).resources.unwrap().registers > 32 && kernel(Some(32)).resources.unwrap().registers <= 32
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn a_structs_fields_have_the_offsets_that_the_compiler_gives_them() {
    let source = "// kopt: launch k<<<1, 1>>>({}, map)
        struct Inner { char one; double a; };
        struct P { bool on; Inner in; int size[2]; enum : short { kPad } pad; half h; const float* __restrict__ x; };
        static_assert(sizeof(P) == 48);
        __global__ void k(const __grid_constant__ P p, const __grid_constant__ CUtensorMap map) {}";
    let parameters = clean(source).kernels.remove(0).parameters;
    let [Parameter::Struct { bytes: 48, fields }, Parameter::TensorMap] = &parameters[..] else {
        panic!("{parameters:?}")
    };
    assert_eq!(Vec::from_iter(fields.iter().map(|(offset, _)| *offset)), [0, 8, 16, 24, 28, 32, 34, 40]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_pytorch_extensions_kernels_compile_with_parameters_that_a_plan_can_pass() {
    for (half, dtype) in [("at::Half", DType::Float16), ("at::BFloat16", DType::Bfloat16)] {
        let plan = format!("// kopt: launch k<{half}><<<1, 1>>>({{}})\n#define SUM 257\n");
        let source = kopt_harness::lang::cuda::extract_kernel(&(plan + include_str!("input/extension.cu")));
        let image = compile(&source, &[&format!("k<{half}>")]).unwrap_or_else(|log| panic!("{log}"));
        let [Parameter::Struct { fields, .. }, _, _, last] = &image.kernels[0].parameters[..] else {
            panic!("{source}")
        };
        assert_eq!((fields.len(), last), (5, &Parameter::Scalar(dtype)));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn the_systems_known_macros_have_their_values() {
    clean(&kopt_harness::lang::cuda::extract_kernel(
        "#include <endian.h>\n__global__ void k() {\n\
         #if BYTE_ORDER == BIG_ENDIAN || __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ || CUDART_VERSION < 12000\nwrong\n#endif\n}\n",
    ));
}

#[test]
#[ignore = "needs NVRTC"]
fn all_of_cub_gives_way_to_the_parts_that_a_kernel_uses() {
    clean(&kopt_harness::lang::cuda::extract_kernel(
        "#include <cub/cub.cuh>\n__global__ void k(float* y) {\n using Sum = cub::BlockReduce<float, 64>;\n\
         __shared__ Sum::TempStorage room;\n *y = Sum(room).Sum(*y);\n}\n",
    ));
}
