//! cuBLAS, as a baseline for matrix products.

use std::ffi::c_void;
use std::path::PathBuf;

use cudarc::cublas::sys::{
    self, cublasComputeType_t as Compute, cublasOperation_t as Operation, cudaDataType_t as Element,
};
use cudarc::driver::sys::CUstream;
use libloading::Library;

use crate::device::{Buffer, Gemm, Matrix};
use crate::spec::{DType, Fault, Outcome, Precision, Verdict};

/// What NVIDIA advises for Hopper; earlier cards need less. Without a workspace of its own, cuBLAS puts an
/// allocation into every call of a captured graph, which would count towards its time.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;

pub(super) struct Blas {
    handle: sys::cublasHandle_t,
    _preloaded: Vec<Library>,
}

fn unsupported(reason: impl Into<String>) -> Fault {
    Fault::kernel(Verdict::Unsupported, reason)
}

fn check(status: sys::cublasStatus_t) -> Outcome<()> {
    if status == sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS {
        Ok(())
    } else {
        Err(unsupported(format!("cuBLAS answered {status:?}")))
    }
}

impl Blas {
    /// The handle lasts as long as the process, as its context does.
    pub(super) fn open(stream: CUstream, workspace: Buffer, folders: &[PathBuf]) -> Outcome<Self> {
        // cudarc opens cuBLAS by name, which also finds a library that is already loaded by its path.
        let load = |folder: &PathBuf, major: u32| {
            let names = match cfg!(windows) {
                true => [format!("cublasLt64_{major}.dll"), format!("cublas64_{major}.dll")],
                false => [format!("libcublasLt.so.{major}"), format!("libcublas.so.{major}")],
            };
            // SAFETY: these are NVIDIA's libraries, beside the NVRTC that is already trusted.
            names
                .into_iter()
                .map(|name| unsafe { Library::new(folder.join(name)) }.ok())
                .collect::<Option<Vec<_>>>()
        };
        let preloaded = folders.iter().find_map(|folder| load(folder, 13).or_else(|| load(folder, 12)));
        let mut handle = std::ptr::null_mut();
        // SAFETY: no symbol is used unless the library loads. The context, the stream and the workspace are alive.
        unsafe {
            if !sys::is_culib_present() {
                return Err(unsupported(
                    "cuBLAS is not installed; it comes with the CUDA toolkit, and in pip's nvidia-cublas",
                ));
            }
            check(sys::cublasCreate_v2(&mut handle))?;
            check(sys::cublasSetStream_v2(handle, stream.cast()))?;
            // Setting the stream forgets the workspace, so this comes second.
            check(sys::cublasSetWorkspace_v2(handle, workspace.address as *mut c_void, workspace.bytes))?;
        }
        Ok(Self { handle, _preloaded: preloaded.unwrap_or_default() })
    }

    pub(super) fn enqueue(&self, &Gemm { a, b, c, sizes, alpha, beta, precision }: &Gemm) -> Outcome<()> {
        let [m, n, k] = sizes.map(|size| i32::try_from(size).unwrap_or(-1));
        let compute = match (a.dtype, precision) {
            (DType::Float64, _) => Compute::CUBLAS_COMPUTE_64F,
            (DType::Float32, Precision::Tf32) => Compute::CUBLAS_COMPUTE_32F_FAST_TF32,
            (DType::Float32, Precision::Fp16) => Compute::CUBLAS_COMPUTE_32F_FAST_16F,
            (DType::Float32, Precision::Bf16) => Compute::CUBLAS_COMPUTE_32F_FAST_16BF,
            _ => Compute::CUBLAS_COMPUTE_32F,
        };
        let (wide, narrow) = ([alpha, beta], [alpha as f32, beta as f32]);
        let factor = |which: usize| -> *const c_void {
            if a.dtype == DType::Float64 {
                (&raw const wide[which]).cast()
            } else {
                (&raw const narrow[which]).cast()
            }
        };
        let operation =
            |matrix: Matrix| if matrix.transposed { Operation::CUBLAS_OP_T } else { Operation::CUBLAS_OP_N };
        let (lda, ldb) = (if a.transposed { m } else { k }, if b.transposed { k } else { n });
        // SAFETY: each buffer holds a matrix of these sizes, and the factors have the compute type's width.
        // cuBLAS is column-major, so it is given the transposed product: B first.
        check(unsafe {
            sys::cublasGemmEx(
                self.handle,
                operation(b),
                operation(a),
                n,
                m,
                k,
                factor(0),
                b.buffer.address as *const c_void,
                element(b.dtype)?,
                ldb,
                a.buffer.address as *const c_void,
                element(a.dtype)?,
                lda,
                factor(1),
                c.buffer.address as *mut c_void,
                element(c.dtype)?,
                n,
                compute,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        })
    }
}

fn element(dtype: DType) -> Outcome<Element> {
    Ok(match dtype {
        DType::Float64 => Element::CUDA_R_64F,
        DType::Float32 => Element::CUDA_R_32F,
        DType::Float16 => Element::CUDA_R_16F,
        DType::Bfloat16 => Element::CUDA_R_16BF,
        other => return Err(unsupported(format!("cuBLAS's GEMM does not take {other}"))),
    })
}
