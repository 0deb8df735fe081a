//! The most that a card can do, measured as candidates are. No table of card names is involved.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::statistics::median;
use crate::device::{Argument, Buffer, Call, Launch, Module, Reset};
use crate::exec::{Allocation, DeviceContext, Stage, Subject};
use crate::lang::{Source, Unit};
use crate::spec::{Geometry, Outcome};

const KERNELS: [&str; 5] = ["nothing", "copy", "multiply_add<float>", "multiply_add<double>", "tensor"];
const COPY_BYTES: usize = 1 << 30;
const THREADS: u32 = 256;
const BLOCKS_PER_SM: u32 = 32;
const LAUNCHES: usize = 11;
/// The user's time limit is for candidates, and may be too short for float64 on a small card.
const STAGE_TIME_FACTOR: f64 = 100.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// The time of a kernel that does nothing.
    pub launch_ms: f64,
    /// Bytes read plus bytes written.
    pub copy_gb_per_s: f64,
    pub float32_tflops: f64,
    pub float64_tflops: f64,
    /// Dense half products summed in float. Absent before Ampere.
    pub tensor_tflops: Option<f64>,
}

impl Ceilings {
    pub fn unit() -> Unit {
        Unit {
            source: Source::cuda(include_str!("ceilings.cu")),
            kernels: KERNELS.map(Into::into).into(),
            max_registers: None,
        }
    }

    pub(crate) fn measure(context: &DeviceContext) -> Outcome<Self> {
        let device = &*context.device;
        let module =
            device.load(context.host.compile(&[Self::unit()])?.first().context("nothing was compiled")?)?;
        let bytes = 2 * COPY_BYTES.min(device.info().free_memory_bytes as usize / 16);
        let memory = Allocation::new(&context.device, bytes)?;
        let measured = Self::measure_in(context, module, memory.buffer);
        device.unload(module);
        measured
    }

    fn measure_in(context: &DeviceContext, module: Module, buffer: Buffer) -> Outcome<Self> {
        // Small numbers in every float type. Zeros would draw less power, and so flatter the clock.
        context.device.reset(Reset::Fill { buffer, byte: 0x1D })?;
        let time = |kernel: usize, blocks: u32, count: u64| {
            let arguments =
                [buffer.address, count].map(|value| Argument::Value(value.to_le_bytes().into())).into();
            let launches = vec![Launch { kernel, geometry: Geometry::line(blocks, THREADS), arguments }];
            let call = Call { module, launches, ..Call::default() };
            // The card's state is read as each stage ends.
            let stage = Stage::new(
                Subject::Candidate,
                format!("the kernel `{}`", KERNELS[kernel]),
                STAGE_TIME_FACTOR,
            );
            context.watched(stage, |device| device.time(&[&call; LAUNCHES])).map(|times| median(&times))
        };
        let (info, launch_ms) = (context.device.info(), time(0, 1, 0)?);
        let blocks = info.multiprocessor_count * BLOCKS_PER_SM;
        let tflops = |kernel, rounds: u64, flops: f64| {
            time(kernel, blocks, rounds).map(|millis| {
                f64::from(blocks * THREADS) * rounds as f64 * flops / (millis - launch_ms) / 1e9
            })
        };
        let vectors = buffer.bytes as u64 / 32;

        Ok(Self {
            launch_ms,
            copy_gb_per_s: 32.0 * vectors as f64
                / (time(1, vectors.div_ceil(THREADS.into()) as u32, vectors)? - launch_ms)
                / 1e6,
            float32_tflops: tflops(2, 128, 512.0)?,
            float64_tflops: tflops(3, 32, 512.0)?,
            tensor_tflops: (info.compute_capability.major >= 8)
                .then(|| tflops(4, 128, 8192.0))
                .transpose()?,
        })
    }
}
