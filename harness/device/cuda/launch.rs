//! A launch, converted once to the driver's form so that repeating it costs the host little.

use std::ffi::c_void;

use cudarc::driver::sys::{
    self, CUfunction_attribute as Attribute, CUtensorMapDataType as Element, CUtensorMapSwizzle as Swizzle,
};

use super::driver::{requested, setup};
use crate::device::{Argument, Buffer};
use crate::spec::{DType, DeviceInfo, Fault, Geometry, Outcome, TensorMapLayout, Verdict};

/// The largest cluster that every card with clusters can run.
const PORTABLE_CLUSTER: u32 = 8;

/// Aligned for the strictest argument, a tensor map. Only a struct can need more than one.
#[repr(C, align(128))]
struct Slot([u8; 128]);

pub(super) struct Prepared {
    name: String,
    function: sys::CUfunction,
    geometry: Geometry,
    slots: Vec<Vec<Slot>>,
}

impl Prepared {
    pub(super) fn new(
        name: &str,
        function: sys::CUfunction,
        geometry: Geometry,
        arguments: &[Argument],
        device: &DeviceInfo,
    ) -> Outcome<Self> {
        let slots = arguments.iter().map(slots).collect::<Outcome<_>>()?;
        let prepared = Self { name: format!("the launch of `{name}`"), function, geometry, slots };
        prepared.fit(name, device)?;
        Ok(prepared)
    }

    fn attribute(&self, attribute: Attribute) -> Outcome<u32> {
        let mut value = 0;
        // SAFETY: the function belongs to a loaded module, and `value` outlives the call.
        setup(unsafe { sys::cuFuncGetAttribute(&mut value, attribute, self.function) }, "query a kernel")?;
        Ok(value as u32)
    }

    /// Only ever raises a limit, since other prepared launches may share the function.
    fn raise(&self, attribute: Attribute, value: u32) -> Outcome<()> {
        if self.attribute(attribute)? >= value {
            return Ok(());
        }
        // SAFETY: the function belongs to a loaded module.
        requested(unsafe { sys::cuFuncSetAttribute(self.function, attribute, value as i32) }, &self.name)
    }

    /// Opts into what the launch needs, and explains the limits that the driver would only refuse.
    fn fit(&self, name: &str, device: &DeviceInfo) -> Outcome<()> {
        let refuse = |reason: String| Err(Fault::kernel(Verdict::CompileError, reason));
        let threads = self.geometry.threads_per_block();
        let most = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        if threads > most.into() {
            let registers = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?;
            return refuse(format!(
                "`{name}` is launched with {threads} threads a block, but its launch bounds or its {registers} registers allow {most}\n\
                 help: give it __launch_bounds__({threads}), or use a smaller block"
            ));
        }
        let fixed = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let (dynamic, limit) =
            (self.geometry.shared_memory_bytes, device.max_shared_memory_per_block_optin_bytes);
        if fixed + dynamic > limit {
            return refuse(format!(
                "`{name}` needs {fixed} static and {dynamic} dynamic bytes of shared memory, but {} allows {limit} in all",
                device.name
            ));
        }
        self.raise(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)?;
        if let Some(percent) = self.geometry.carveout {
            let carveout = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
            // SAFETY: the function belongs to a loaded module.
            let result = unsafe { sys::cuFuncSetAttribute(self.function, carveout, percent as i32) };
            requested(result, &self.name)?;
        }
        match self.geometry.cluster.map(|cluster| cluster.iter().product::<u32>()) {
            Some(2..) if device.compute_capability.major < 9 => Err(Fault::kernel(
                Verdict::Unsupported,
                format!("{} has no clusters; they need sm_90", device.name),
            )),
            Some(blocks) if blocks > PORTABLE_CLUSTER => {
                self.raise(Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn enqueue(&self, stream: sys::CUstream) -> Outcome<()> {
        let Geometry { grid, block, shared_memory_bytes, cluster, cooperative, .. } = self.geometry;
        let mut attributes = Vec::new();
        if let Some([x, y, z]) = cluster.filter(|cluster| *cluster != [1; 3]) {
            let mut attribute =
                launch_attribute(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
            (attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z) =
                (x, y, z);
            attributes.push(attribute);
        }
        if cooperative {
            let mut attribute = launch_attribute(sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
            attribute.value.cooperative = 1;
            attributes.push(attribute);
        }
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared_memory_bytes,
            hStream: stream,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        let mut pointers: Vec<*mut c_void> =
            self.slots.iter().map(|slots| slots.as_ptr().cast_mut().cast()).collect();
        // SAFETY: each parameter has slots at least as large as it, and the driver only reads
        // them. Whatever the kernel then does is confined to this process's context.
        requested(
            unsafe {
                sys::cuLaunchKernelEx(&config, self.function, pointers.as_mut_ptr(), std::ptr::null_mut())
            },
            &self.name,
        )
    }
}

fn launch_attribute(id: sys::CUlaunchAttributeID) -> sys::CUlaunchAttribute {
    // SAFETY: the value is a union of plain C data, for which all zeros is valid.
    sys::CUlaunchAttribute { id, pad: [0; 4], value: unsafe { std::mem::zeroed() } }
}

fn slots(argument: &Argument) -> Outcome<Vec<Slot>> {
    let count = if let Argument::Struct { bytes, .. } = argument { bytes.div_ceil(128) } else { 1 };
    let mut slots: Vec<Slot> = (0..count).map(|_| Slot([0; 128])).collect();
    // A field is aligned to its size, so it never straddles two.
    for (offset, part) in argument.parts() {
        let (slot, at) = (&mut slots[offset / 128], offset % 128);
        match part {
            Argument::Pointer { buffer, .. } => {
                slot.0[at..][..8].copy_from_slice(&buffer.address.to_le_bytes())
            }
            Argument::Value(bytes) => slot.0[at..][..bytes.len()].copy_from_slice(bytes),
            Argument::TensorMap { name, buffer, layout } => {
                requested(encode(slot, *buffer, layout), &format!("the tensor map `{name}`"))?
            }
            Argument::Struct { .. } => {}
        }
    }
    Ok(slots)
}

pub fn tensor_map_element(dtype: DType) -> Element {
    match (dtype, dtype.size()) {
        (DType::Float16, _) => Element::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        (DType::Bfloat16, _) => Element::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        (DType::Float32, _) => Element::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        (DType::Float64, _) => Element::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        (DType::Int32, _) => Element::CU_TENSOR_MAP_DATA_TYPE_INT32,
        (DType::Int64, _) => Element::CU_TENSOR_MAP_DATA_TYPE_INT64,
        (_, 1) => Element::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        (_, 2) => Element::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        (_, 4) => Element::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => Element::CU_TENSOR_MAP_DATA_TYPE_UINT64,
    }
}

fn encode(slot: &mut Slot, buffer: Buffer, layout: &TensorMapLayout) -> sys::CUresult {
    let swizzle = match layout.swizzle_bytes {
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        _ => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    // Padded, so that the pointer is to real memory at rank 1 too.
    let strides = [layout.stride_bytes.as_slice(), &[0]].concat();
    // SAFETY: a slot has a tensor map's size and alignment, and the plan gave each list its rank's length.
    unsafe {
        sys::cuTensorMapEncodeTiled(
            slot.0.as_mut_ptr().cast(),
            tensor_map_element(layout.dtype),
            layout.dims.len() as u32,
            buffer.address as *mut c_void,
            layout.dims.as_ptr(),
            strides.as_ptr(),
            layout.tile.as_ptr(),
            [1; 5].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    }
}
