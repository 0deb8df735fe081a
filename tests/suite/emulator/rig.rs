//! Compiles, loads and launches kernels for the tests.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kopt_harness::device::emulated::{Emulator, HostCompiler};
use kopt_harness::device::{Argument, Buffer, Call, Device, Launch, Module, Placement};
use kopt_harness::lang::{Image, Source, Unit};
use kopt_harness::spec::{Fault, Geometry, Outcome, Verdict};

pub(crate) static TOOLS: LazyLock<(HostCompiler, PathBuf)> = LazyLock::new(|| {
    let compiler = HostCompiler::find().unwrap();
    let prepared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("emulator");
    compiler.prepare(&prepared).unwrap();
    (compiler, prepared)
});

pub(crate) fn compile(source: &str, kernels: &[&str]) -> Outcome<Image> {
    let unit = Unit {
        max_registers: None,
        entries: Vec::new(),
        source: Source::cuda(source),
        kernels: kernels.iter().map(|&name| name.into()).collect(),
    };
    TOOLS.0.compile(&unit, &TOOLS.1, tempfile::tempdir().unwrap().path())
}

#[track_caller]
pub(crate) fn assert_rejected<T>(outcome: Outcome<T>, verdict: Verdict, phrases: &[&str], context: &str) {
    match outcome {
        Err(Fault::Kernel(rejection)) => {
            assert_eq!(rejection.verdict, verdict, "{context}: {}", rejection.reason);
            for phrase in phrases {
                assert!(
                    rejection.reason.contains(phrase),
                    "{context}: no `{phrase}` in: {}",
                    rejection.reason
                );
            }
        }
        Err(other) => panic!("{context}: {other:?}"),
        Ok(_) => panic!("{context}: accepted"),
    }
}

pub(crate) fn geometry(grid: [u32; 3], block: [u32; 3], shared_memory_bytes: u32) -> Geometry {
    Geometry { grid, block, shared_memory_bytes, ..Geometry::line(1, 1) }
}

pub(crate) fn line(blocks: u32, threads: u32) -> Geometry {
    geometry([blocks, 1, 1], [threads, 1, 1], 0)
}

pub(crate) fn pointer(name: &str, buffer: Buffer, writable: bool) -> Argument {
    Argument::Pointer { name: name.into(), buffer, writable }
}

pub(crate) fn int(value: i32) -> Argument {
    Argument::Value(value.to_le_bytes().into())
}

/// An emulator with one file loaded.
pub(crate) struct Rig {
    pub(crate) device: Emulator,
    image: Image,
    module: Module,
}

impl Rig {
    pub(crate) fn new(source: &str, kernels: &[&str]) -> Self {
        let image = compile(source, kernels).unwrap_or_else(|fault| match fault {
            Fault::Kernel(rejection) => panic!("{}", rejection.reason),
            other => panic!("{other:?}"),
        });
        let device = Emulator::new();
        let module = device.load(&image).unwrap();
        Self { device, image, module }
    }

    pub(crate) fn call(&self, kernel: &str, geometry: Geometry, arguments: Vec<Argument>) -> Call {
        let kernel = self.image.kernels.iter().position(|k| k.name == kernel).unwrap();
        let launches = vec![Launch { kernel, geometry, arguments }];
        Call { module: self.module, launches, ..Call::default() }
    }

    /// Runs `kernel(x, y, n)` on `n` floats, where `x[i]` is `i` and `y` starts as zeros. Returns `y`.
    pub(crate) fn run(&self, kernel: &str, geometry: Geometry, n: usize) -> Outcome<Vec<f32>> {
        self.run_as(kernel, geometry, n, |call| call)
    }

    pub(crate) fn run_as(
        &self,
        kernel: &str,
        geometry: Geometry,
        n: usize,
        change: impl Fn(Call) -> Call,
    ) -> Outcome<Vec<f32>> {
        let [x, y] = [(); 2].map(|()| self.device.allocate(4 * n, Placement::Anywhere).unwrap());
        let mut bytes: Vec<u8> = (0..n).flat_map(|i| (i as f32).to_le_bytes()).collect();
        self.device.write(x, &bytes)?;
        let arguments = vec![pointer("x", x, false), pointer("y", y, true), int(n as i32)];
        self.device.run(&change(Call { zeroed: vec![y], ..self.call(kernel, geometry, arguments) }))?;
        self.device.read(y, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().map(|word| f32::from_le_bytes(*word)).collect())
    }
}
