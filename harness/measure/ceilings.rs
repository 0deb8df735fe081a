//! The most that a card can do, measured as candidates are. No table of card names is involved.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::statistics::median;
use crate::device::{Argument, Buffer, Call, Launch, Module, Reset};
use crate::exec::{Allocation, DeviceContext, Stage, Subject};
use crate::lang::{Source, Unit};
use crate::spec::{ComputeCapability, Geometry, Outcome, ProductType};

const KERNELS: [&str; 10] = [
    "nothing",
    "copy",
    "multiply_add<float>",
    "multiply_add<double>",
    "tensor<HALF>",
    "tensor<TF32>",
    "tensor<FP8>",
    "tensor<INT8>",
    "integer",
    "special",
];
const COPY_BYTES: usize = 1 << 30;
const THREADS: u32 = 256;
const BLOCKS_PER_SM: u32 = 32;
const LAUNCHES: usize = 11;
/// The user's time limit is for candidates, and may be too short for float64 on a small card.
const STAGE_TIME_FACTOR: f64 = 100.0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// The time of a kernel that does nothing.
    pub launch_ms: f64,
    /// Bytes read plus bytes written.
    pub copy_gb_per_s: f64,
    pub float32_tflops: f64,
    pub float64_tflops: f64,
    /// Dense half products summed in float. Absent before Turing.
    pub tensor_tflops: Option<f64>,
    /// This and the rest are also absent from runs of earlier releases. Before Ampere, that of float32.
    pub tf32_tflops: Option<f64>,
    /// Before Ada, that of half. Absent on datacenter Blackwell, whose `mma.sync` only emulates it.
    pub fp8_tflops: Option<f64>,
    pub int8_tops: Option<f64>,
    /// Threads' instructions of the unit for integers, logic, minima and maxima, in 10¹² a second.
    pub integer_tops: Option<f64>,
    /// The same of the special-function unit.
    pub special_tops: Option<f64>,
    /// The rate in half, worked out from that of float32, on a card whose tensor cores no kernel here can fill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensor_peak_tflops: Option<f64>,
}

impl Ceilings {
    pub fn unit() -> Unit {
        Unit {
            source: Source::cuda(include_str!("ceilings.cu")),
            kernels: KERNELS.map(Into::into).into(),
            max_registers: None,
            entries: Vec::new(),
        }
    }

    /// A rate on tensor cores that was not measured follows from that of half, as on datacenter cards.
    pub fn product_tflops(&self, of: ProductType) -> f64 {
        let half = self.tensor_peak_tflops.or(self.tensor_tflops).unwrap_or(0.0).max(self.float32_tflops);
        // Where the rate that was measured in half falls short, so do those of the other types.
        let falls_short = self.tensor_peak_tflops.and(self.tensor_tflops).is_some();
        let [tf32, fp8, int8] =
            [self.tf32_tflops, self.fp8_tflops, self.int8_tops].map(|rate| rate.filter(|_| !falls_short));
        match of {
            ProductType::Float64 => self.float64_tflops,
            ProductType::Float32 => self.float32_tflops,
            ProductType::Tf32 => tf32.unwrap_or(half / 2.0).max(self.float32_tflops),
            ProductType::Half => half,
            ProductType::Fp8 => fp8.unwrap_or(2.0 * half).max(half),
            ProductType::Int8 => int8.unwrap_or(2.0 * half),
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
            context.timed(stage, &[&call; LAUNCHES]).map(|times| median(&times))
        };
        let (info, launch_ms) = (context.device.info(), time(0, 1, 0)?);
        let blocks = info.multiprocessor_count * BLOCKS_PER_SM;
        let tflops = |kernel, rounds: u64, flops: f64| {
            time(kernel, blocks, rounds).map(|millis| {
                f64::from(blocks * THREADS) * rounds as f64 * flops / (millis - launch_ms) / 1e9
            })
        };
        let vectors = buffer.bytes as u64 / 32;
        let copy_ms = time(1, vectors.div_ceil(THREADS.into()) as u32, vectors)? - launch_ms;
        let copy_gb_per_s = 32.0 * vectors as f64 / copy_ms / 1e6;
        Ok(Self { launch_ms, copy_gb_per_s, ..Self::of_units(info.compute_capability, &tflops)? })
    }

    /// `tflops` times a kernel, given its rounds and a thread's operations in each.
    fn of_units(card: ComputeCapability, tflops: &dyn Fn(usize, u64, f64) -> Outcome<f64>) -> Outcome<Self> {
        let from =
            |oldest, kernel, flops| (card.number() >= oldest).then(|| tflops(kernel, 128, flops)).transpose();
        let (float32_tflops, float64_tflops) = (tflops(2, 128, 512.0)?, tflops(3, 32, 512.0)?);
        let tensor_tflops = from(75, 4, 8192.0)?;
        // An SM's flops in a clock, in half on tensor cores over those in float32.
        let peak = match card.number() {
            70..75 => Some(1024.0 / 128.0),
            100..120 => Some(8192.0 / 256.0),
            _ => None,
        };
        Ok(Self {
            float32_tflops,
            float64_tflops,
            tensor_tflops,
            tf32_tflops: from(80, 5, 4096.0)?.or(Some(float32_tflops)),
            fp8_tflops: match card.major {
                ..8 => tensor_tflops,
                10 | 11 => None,
                _ => from(80, 6, 16384.0)?,
            },
            int8_tops: from(75, 7, 16384.0)?,
            integer_tops: Some(tflops(8, 64, 256.0)?),
            special_tops: Some(tflops(9, 16, 256.0)?),
            tensor_peak_tflops: peak.map(|times| times * float32_tflops),
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architectures_products_are_set_against_the_most_that_it_can_do() {
        use ProductType::*;
        // Scripted, for the kernels from float32 to int8.
        let tflops =
            |kernel: usize, _, _| Ok(*[10.0, 5.0, 60.0, 35.0, 110.0, 115.0].get(kernel - 2).unwrap_or(&1.0));
        let cases = [
            (70, [10.0, 80.0, 160.0, 160.0]),
            (75, [10.0, 60.0, 60.0, 115.0]),
            (90, [35.0, 60.0, 110.0, 115.0]),
            (100, [160.0, 320.0, 640.0, 640.0]),
            (120, [35.0, 60.0, 110.0, 115.0]),
        ];
        for (number, wanted) in cases {
            let found = Ceilings::of_units(ComputeCapability::from_number(number), &tflops).unwrap();
            assert_eq!([Tf32, Half, Fp8, Int8].map(|of| found.product_tflops(of)), wanted, "sm_{number}");
        }
    }
}
