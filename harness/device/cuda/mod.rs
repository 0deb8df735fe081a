//! A real card, through cudarc's bindings to the driver.

mod blas;
mod driver;
mod events;
mod fenced;
mod graph;
mod launch;
mod rows;
mod transfer;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::sys;

use blas::Blas;
pub(crate) use driver::card_id;
pub use driver::{driver_version, gpus};
use driver::{requested, running, setup};
use events::Event;
use fenced::Fenced;
use launch::Prepared;
pub use launch::tensor_map_element;

use super::{
    Argument, Buffer, Call, Device, FloatRows, LargeRows, Launch, Module, Placement, Reset, Schedule, Survey,
};
use crate::lang::cuda::SCHEDULE_SYMBOL;
use crate::lang::{Image, Source, Unit};
use crate::spec::{DeviceInfo, Fault, Geometry, Outcome, Verdict};

/// L2 is not strictly least-recently-used, so emptying it takes a sweep of more than its size.
const SWEEP_TIMES_L2: f64 = 2.5;
/// The sweep also keeps the card busy while the host queues the timed launches behind it.
const LEAST_SWEEP_BYTES: usize = 64 << 20;

struct Loaded {
    module: sys::CUmodule,
    functions: Vec<(String, sys::CUfunction)>,
    /// The module's constant data, with what it held when it was loaded.
    constants: Vec<(Buffer, Vec<u8>)>,
    /// Only a build with delays has it.
    schedule: Option<Buffer>,
}

impl Loaded {
    fn variable(&self, symbol: &str) -> Result<Option<Buffer>> {
        let (mut buffer, name) = (Buffer { address: 0, bytes: 0 }, c_name(symbol)?);
        // SAFETY: the module is loaded, the name is a C string, and the other pointers are to a local.
        let found = unsafe {
            sys::cuModuleGetGlobal_v2(&mut buffer.address, &mut buffer.bytes, self.module, name.as_ptr())
        };
        Ok((found == sys::CUresult::CUDA_SUCCESS).then_some(buffer))
    }
}

struct OwnKernels {
    module: Module,
    sweep: Buffer,
    answer: Buffer,
}

pub(crate) struct Cuda {
    info: DeviceInfo,
    device: sys::CUdevice,
    stream: sys::CUstream,
    modules: RefCell<HashMap<Module, Loaded>>,
    next_module: Cell<usize>,
    fenced: RefCell<HashMap<u64, Fenced>>,
    own_kernels: Option<OwnKernels>,
    /// Where cuBLAS may be, besides the loader's own paths.
    library_folders: Vec<PathBuf>,
    blas: OnceCell<Blas>,
}

impl Cuda {
    /// Makes the card's context current on this thread, the only one that may use the result.
    pub(crate) fn open(ordinal: u32) -> Result<Self> {
        let count = driver::count()?;
        ensure!(ordinal < count, "there is no GPU {ordinal}: this machine shows {count}, numbered from 0");
        let mut info = driver::describe(ordinal)?;
        let (mut device, mut free, mut total) = (0, 0, 0);
        let (mut context, mut stream) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the driver is initialized, and the pointers are to locals. The context lasts as long as the process.
        unsafe {
            setup(sys::cuDeviceGet(&mut device, ordinal as i32), "find the GPU")?;
            setup(sys::cuDevicePrimaryCtxRetain(&mut context, device), "open the GPU")?;
            setup(sys::cuCtxSetCurrent(context), "open the GPU")?;
            setup(
                sys::cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32),
                "create a stream",
            )?;
            setup(sys::cuMemGetInfo_v2(&mut free, &mut total), "size the GPU's free memory")?;
        }
        info.free_memory_bytes = free as u64;
        let (modules, next_module, fenced, library_folders, blas) = Default::default();
        Ok(Self {
            info,
            device,
            stream,
            modules,
            next_module,
            fenced,
            own_kernels: None,
            library_folders,
            blas,
        })
    }

    /// On a shared card, what happens to be free says little.
    pub(crate) fn plan_with(&mut self, bytes: u64) {
        self.info.free_memory_bytes = bytes.min(self.info.total_memory_bytes);
    }

    /// What must be compiled for [`Cuda::equip`].
    pub(crate) fn own_unit() -> Unit {
        Unit {
            max_registers: None,
            entries: Vec::new(),
            source: Source::cuda(include_str!("own_kernels.cu")),
            kernels: ["sweep", "first_difference", "poison_shared"]
                .into_iter()
                .chain(rows::KERNELS)
                .map(Into::into)
                .collect(),
        }
    }

    /// Loads the kernels that timing and comparing need.
    pub(crate) fn load_own_kernels(
        &mut self,
        own_kernels: &Image,
        library_folders: Vec<PathBuf>,
    ) -> Outcome<()> {
        self.library_folders = library_folders;
        let bytes = ((self.info.l2_cache_bytes as f64 * SWEEP_TIMES_L2) as usize).max(LEAST_SWEEP_BYTES);
        let sweep = self.allocate(bytes, Placement::Anywhere)?;
        self.reset(Reset::Fill { buffer: sweep, byte: 0 })?;
        self.own_kernels = Some(OwnKernels {
            module: self.load(own_kernels)?,
            sweep,
            answer: self.allocate(8, Placement::Anywhere)?,
        });
        Ok(())
    }

    fn own_kernels(&self) -> Result<&OwnKernels> {
        self.own_kernels.as_ref().context("kopt's own kernels are not loaded")
    }

    /// A launch of one of kopt's own kernels that fills the card, with arguments of 64 bits each.
    fn own_launch(&self, kernel: usize, shared_memory_bytes: u32, arguments: &[u64]) -> Outcome<Prepared> {
        let geometry =
            Geometry { shared_memory_bytes, ..Geometry::line(self.info.multiprocessor_count * 8, 256) };
        let arguments = arguments.iter().map(|value| Argument::Value(value.to_le_bytes().into())).collect();
        self.prepare(self.own_kernels()?.module, &Launch { kernel, geometry, arguments })
    }

    fn prepare(&self, module: Module, launch: &Launch) -> Outcome<Prepared> {
        let modules = self.modules.borrow();
        let (name, function) = modules
            .get(&module)
            .and_then(|loaded| loaded.functions.get(launch.kernel))
            .context("the kernel is not loaded")?;
        Prepared::new(name, *function, launch.geometry, &launch.arguments, &self.info)
    }

    fn prepare_all(&self, call: &Call) -> Outcome<Vec<Prepared>> {
        call.launches.iter().map(|launch| self.prepare(call.module, launch)).collect()
    }

    /// Leaves the call's poison in every SM's shared memory, where a kernel that reads before it writes will find it.
    fn poison_shared(&self, call: &Call) -> Outcome<()> {
        let bytes = self.info.max_shared_memory_per_block_optin_bytes;
        match self.own_kernels {
            Some(_) => self
                .own_launch(2, bytes, &[u64::from_le_bytes([call.poison(); 8]), bytes.into()])?
                .enqueue(self.stream),
            None => Ok(()),
        }
    }

    /// Tells a build with delays which to take, in the numbers of `kopt_delays.h`. Other builds have no place for it.
    fn set_schedule(&self, call: &Call) -> Outcome<()> {
        let Some(buffer) = self.modules.borrow().get(&call.module).and_then(|loaded| loaded.schedule) else {
            return Ok(());
        };
        let words: [u32; 2] = match call.schedule {
            Schedule::Usual => [0, 0],
            Schedule::Backwards => [1, 0],
            Schedule::Staggered => [2, 0],
            Schedule::RandomBlocks(seed) => [3, seed],
            Schedule::RandomWarps(seed) => [4, seed],
        };
        self.write(buffer, words.map(u32::to_le_bytes).as_flattened())
    }

    fn blas(&self) -> Outcome<&Blas> {
        if let Some(blas) = self.blas.get() {
            return Ok(blas);
        }
        let workspace = self.allocate(blas::WORKSPACE_BYTES, Placement::Anywhere)?;
        let opened = Blas::open(self.stream, workspace, &self.library_folders);
        opened.map(|blas| self.blas.get_or_init(|| blas)).inspect_err(|_| self.release(workspace))
    }

    /// The part of a call that counts towards its time.
    fn enqueue_span(&self, call: &Call, launches: &[Prepared]) -> Outcome<()> {
        call.zeroed.iter().try_for_each(|&buffer| self.reset(Reset::Fill { buffer, byte: 0 }))?;
        if let Some(gemm) = &call.library {
            self.blas()?.enqueue(gemm)?;
        }
        launches.iter().try_for_each(|launch| launch.enqueue(self.stream))
    }

    fn wait(&self) -> Outcome<()> {
        // SAFETY: the stream lasts as long as `self`.
        running(unsafe { sys::cuStreamSynchronize(self.stream) }, "wait for the GPU")
    }

    fn check_constants(&self) -> Outcome<()> {
        for (buffer, original) in self.modules.borrow().values().flat_map(|loaded| &loaded.constants) {
            if self.contents(*buffer)? != *original {
                self.write(*buffer, original)?;
                let reason =
                    "the kernel wrote to `const __device__` data; no state survives a call, so use `scratch`";
                return Err(Fault::kernel(Verdict::Wrong, reason));
            }
        }
        Ok(())
    }
}

fn c_name(symbol: &str) -> Result<CString> {
    CString::new(symbol).context("a symbol holds a NUL")
}

impl Device for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn load(&self, image: &Image) -> Outcome<Module> {
        let mut loaded = Loaded {
            module: std::ptr::null_mut(),
            functions: Vec::new(),
            constants: Vec::new(),
            schedule: None,
        };
        // SAFETY: the image is a whole cubin from NVRTC, the names are C strings, and the other pointers are to locals.
        unsafe {
            requested(
                sys::cuModuleLoadData(&mut loaded.module, image.bytes.as_ptr().cast()),
                "the compiled code",
            )?;
            for kernel in &image.kernels {
                let mut function = std::ptr::null_mut();
                let found =
                    sys::cuModuleGetFunction(&mut function, loaded.module, c_name(&kernel.symbol)?.as_ptr());
                requested(found, &format!("the kernel `{}`", kernel.name))?;
                loaded.functions.push((kernel.name.clone(), function));
            }
        }
        for symbol in &image.constants {
            if let Some(buffer) = loaded.variable(symbol)? {
                loaded.constants.push((buffer, self.contents(buffer)?));
            }
        }
        // Asking for a symbol that is not there would be an error to a sanitizer that watches this process.
        if image.bytes.windows(SCHEDULE_SYMBOL.len()).any(|bytes| bytes == SCHEDULE_SYMBOL.as_bytes()) {
            let schedule = loaded.variable(SCHEDULE_SYMBOL)?;
            loaded.schedule = schedule.filter(|buffer| buffer.bytes == 8);
        }
        let module = Module(self.next_module.replace(self.next_module.get() + 1));
        self.modules.borrow_mut().insert(module, loaded);
        Ok(module)
    }

    fn unload(&self, module: Module) {
        if let Some(loaded) = self.modules.borrow_mut().remove(&module) {
            // SAFETY: nothing refers to the module once it has left the map.
            unsafe { sys::cuModuleUnload(loaded.module) };
        }
    }

    fn allocate(&self, bytes: usize, placement: Placement) -> Outcome<Buffer> {
        if placement == Placement::Anywhere {
            let mut address = 0;
            // SAFETY: a context is current, and `address` outlives the call.
            return match unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) } {
                sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(Fault::OutOfMemory(bytes)),
                result => running(result, "allocate memory").map(|()| Buffer { address, bytes }),
            };
        }
        let fenced = Fenced::new(self.device, bytes)?;
        let offset =
            if placement == Placement::AfterUnmapped { 0 } else { (fenced.mapped.bytes - bytes) / 16 * 16 };
        let buffer = fenced.mapped.slice(offset, bytes);
        self.fenced.borrow_mut().insert(buffer.address, fenced);
        Ok(buffer)
    }

    fn can_fence(&self) -> bool {
        Fenced::is_supported(self.device)
    }

    fn release(&self, buffer: Buffer) {
        // Queued work may still use the buffer. A fault found here is sticky, so the next call reports it.
        let _ = self.wait();
        if self.fenced.borrow_mut().remove(&buffer.address).is_none() {
            // SAFETY: the address came from `cuMemAlloc`, and the stream is idle.
            unsafe { sys::cuMemFree_v2(buffer.address) };
        }
    }

    fn write(&self, to: Buffer, bytes: &[u8]) -> Outcome<()> {
        // SAFETY: at most `bytes.len()` bytes are read, before `wait` returns.
        let result =
            unsafe { sys::cuMemcpyHtoDAsync_v2(to.address, bytes.as_ptr().cast(), bytes.len(), self.stream) };
        running(result, "upload")?;
        self.wait()
    }

    fn read(&self, from: Buffer, bytes: &mut [u8]) -> Outcome<()> {
        // SAFETY: at most `bytes.len()` bytes are written, before `wait` returns.
        let result = unsafe {
            sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from.address, bytes.len(), self.stream)
        };
        running(result, "download")?;
        self.wait()
    }

    fn reset(&self, reset: Reset) -> Outcome<()> {
        // SAFETY: these touch device memory only.
        let result = unsafe {
            match reset {
                Reset::Fill { buffer, .. } | Reset::Copy { to: buffer, .. } if buffer.bytes == 0 => {
                    return Ok(());
                }
                Reset::Fill { buffer, byte } => {
                    sys::cuMemsetD8Async(buffer.address, byte, buffer.bytes, self.stream)
                }
                Reset::Copy { to, from } => {
                    sys::cuMemcpyDtoDAsync_v2(to.address, from.address, to.bytes, self.stream)
                }
            }
        };
        running(result, "reset a buffer")
    }

    fn first_difference(&self, a: Buffer, b: Buffer) -> Outcome<Option<usize>> {
        let answer = self.own_kernels()?.answer;
        self.reset(Reset::Fill { buffer: answer, byte: 0xFF })?;
        self.own_launch(1, 0, &[a.address, b.address, a.bytes as u64, answer.address])?
            .enqueue(self.stream)?;
        let mut first = [0; 8];
        self.read(answer, &mut first)?;
        Ok((first != [0xFF; 8]).then(|| u64::from_le_bytes(first) as usize))
    }

    fn large_rows(&self, buffer: Buffer, rows: FloatRows) -> Option<Box<dyn LargeRows + '_>> {
        Some(Box::new(rows::OnCard::new(self, buffer, rows)?))
    }

    fn run(&self, call: &Call) -> Outcome<()> {
        let launches = self.prepare_all(call)?;
        self.set_schedule(call)?;
        call.resets.iter().try_for_each(|&reset| self.reset(reset))?;
        self.poison_shared(call)?;
        self.enqueue_span(call, &launches)?;
        self.wait()?;
        self.check_constants()
    }

    fn time(&self, calls: &[&Call]) -> Outcome<Vec<f64>> {
        let buffer = self.own_kernels()?.sweep;
        let sweep = self.own_launch(0, 0, &[buffer.address, buffer.bytes as u64])?;
        let ready = |call: &&Call| Ok((self.prepare_all(call)?, Event::new()?, Event::new()?));
        let trials = calls.iter().map(ready).collect::<Outcome<Vec<_>>>()?;
        let mut graphs = HashMap::new();
        for &call in calls.iter().filter(|call| !call.rotation.is_empty()) {
            if let Entry::Vacant(slot) = graphs.entry(std::ptr::from_ref(call)) {
                slot.insert(self.capture(call)?);
            }
        }
        for (&call, (launches, start, end)) in calls.iter().zip(&trials) {
            let mut resets = [call].into_iter().chain(&call.rotation).flat_map(|call| &call.resets);
            resets.try_for_each(|&reset| self.reset(reset))?;
            sweep.enqueue(self.stream)?;
            start.record(self.stream)?;
            match graphs.get(&std::ptr::from_ref(call)) {
                Some(graph) => graph.enqueue(self.stream)?,
                None => self.enqueue_span(call, launches)?,
            }
            end.record(self.stream)?;
        }
        self.wait()?;
        self.check_constants()?;
        let each = calls.iter().zip(&trials);
        each.map(|(call, (_, start, end))| Ok(end.millis_since(start)? / (1 + call.rotation.len()) as f64))
            .collect()
    }

    fn share(&self, buffer: Buffer) -> Option<Vec<u8>> {
        self.wait().ok()?;
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the pointer is to a local, and the driver refuses an address that it did not allocate.
        let result = unsafe { sys::cuIpcGetMemHandle(&mut handle, buffer.address) };
        result.result().ok().map(|()| handle.reserved.map(|byte| byte.to_le_bytes()[0]).into())
    }

    fn time_transfer(&self, bytes: usize) -> Outcome<[f64; 2]> {
        self.measure_transfer(bytes)
    }

    fn survey(&self, _: &Call) -> Outcome<Survey> {
        Err(anyhow!("only the emulator traces memory accesses").into())
    }
}
