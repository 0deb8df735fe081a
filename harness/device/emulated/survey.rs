//! Estimates a launch's cost from a trace of one of its blocks.
//!
//! The memory cost is the largest of four bottlenecks, each in cycles of a card like the one in
//! [`DeviceInfo::emulator`]. It is too rough to be shown as a time.

use super::abi::Counts;
use super::launch::Prepared;
use super::library::Program;
use super::memory::{Heap, Stacks};
use crate::device::{Argument, Call, Launch, Survey, Waste};
use crate::spec::{DeviceInfo, Outcome};

/// Budgets count accesses and waits, not time, so that a survey is deterministic.
const BLOCK_EVENTS: u64 = 1 << 20;
const WARP_EVENTS: u64 = 6 << 20;

const SECTOR_BYTES: f64 = 32.0;
const DRAM_BYTES_PER_CYCLE: f64 = 1100.0;
const L2_BYTES_PER_CYCLE: f64 = 4000.0;
/// L2 takes writes more slowly than it serves reads.
const L2_WRITE_WEIGHT: f64 = 1.5;
/// A latency of about 400 cycles, with about four requests of a warp in flight.
const CYCLES_PER_REQUEST: f64 = 100.0;
const LAUNCH_CYCLES: f64 = 2000.0;
const MAX_RESIDENT_BLOCKS: u64 = 32;

/// The effort of emulating each event, where a global access is 1.
const SHARED_WORK: f64 = 2.0;
const THREAD_WORK: f64 = 2.0;
const WAIT_WORK: f64 = 8.0;

pub(super) fn survey(
    program: &Program,
    call: &Call,
    stacks: &mut Stacks,
    device: &DeviceInfo,
) -> Outcome<Survey> {
    let sample = |launch| {
        let mut zeros = Heap::default();
        let prepared = Prepared::new(program, launch, |buffer| Ok(zeros.allocate(buffer.bytes)?.address))?;
        let static_shared = prepared.entry.shared.iter().map(|variable| variable.bytes).sum();
        Ok((Sample::take(&prepared, launch, stacks)?, static_shared))
    };
    Ok(total(call, launches(call).map(sample).collect::<Outcome<_>>()?, device))
}

/// From a whole block of each launch that has any, traced elsewhere.
pub(super) fn of_counts(call: &Call, counts: Vec<Counts>, device: &DeviceInfo) -> Survey {
    let sample = |counts| (Sample { counts, scale: 1.0, sector_scale: 1.0 }, 0);
    total(call, counts.into_iter().map(sample).collect(), device)
}

/// Those that have any block.
pub(super) fn launches(call: &Call) -> impl Iterator<Item = &Launch> {
    call.launches.iter().filter(|launch| launch.geometry.blocks() > 0)
}

/// Each sample comes with its kernel's static shared memory.
fn total(call: &Call, samples: Vec<(Sample, u64)>, device: &DeviceInfo) -> Survey {
    let zeroed: f64 = call.zeroed.iter().map(|buffer| buffer.bytes as f64).sum();
    let (mut work, mut memory_cost, mut totals) = (zeroed / 32.0, zeroed / DRAM_BYTES_PER_CYCLE, [0.0; 4]);
    for (launch, (sample, static_shared)) in launches(call).zip(samples) {
        work += sample.block_work() * launch.geometry.blocks() as f64;
        memory_cost += LAUNCH_CYCLES + sample.cycles(launch, static_shared, device);
        let Counts { sectors, least_sectors, bank_turns, least_bank_turns, .. } = sample.counts;
        for (total, count) in totals.iter_mut().zip([sectors, least_sectors, bank_turns, least_bank_turns]) {
            *total += count as f64 * sample.scale * launch.geometry.blocks() as f64;
        }
    }
    let [sectors, least_sectors, turns, least_turns] = totals.map(|total: f64| total.max(1.0));
    Survey {
        work,
        memory_cost,
        waste: Waste { sectors: sectors / least_sectors, banks: turns / least_turns },
    }
}

struct Sample {
    counts: Counts,
    /// From the traced threads to the whole block.
    scale: f64,
    /// The same for sectors, which grow more slowly where warps share them.
    sector_scale: f64,
}

impl Sample {
    /// Traces a whole block. If that is too long, it traces the block's first warp and scales it up.
    fn take(prepared: &Prepared, launch: &Launch, stacks: &mut Stacks) -> Outcome<Self> {
        // A middle block has no ragged edge. But one that waits for its predecessors would spin.
        let may_wait = prepared.entry.uses_atomics || prepared.entry.uses_fences;
        let [x, y, z] = launch.geometry.grid.map(u64::from);
        let block = if may_wait { 0 } else { (x - 1) / 2 + x * ((y - 1) / 2 + y * ((z - 1) / 2)) };
        let threads = launch.geometry.threads_per_block();
        let budget = if threads <= 32 { WARP_EVENTS } else { BLOCK_EVENTS };
        let (start, cut) = prepared.trace(stacks, block, threads, budget)?;
        if !cut || threads <= 32 {
            return Ok(Self { counts: start, scale: 1.0, sector_scale: 1.0 });
        }
        let (counts, _) = prepared.trace(stacks, block, 32, WARP_EVENTS)?;
        let scale = threads as f64 / 32.0;
        let per_access =
            |counts: &Counts| counts.distinct_sectors as f64 / counts.global_accesses.max(1) as f64;
        let sharing =
            if counts.distinct_sectors == 0 { 1.0 } else { per_access(&start) / per_access(&counts) };
        Ok(Self { counts, scale, sector_scale: (scale * sharing).clamp(1.0, scale) })
    }

    fn block_work(&self) -> f64 {
        let Counts { global_accesses, shared_accesses, local_accesses, waits, threads, .. } = self.counts;
        let work = (global_accesses + local_accesses) as f64
            + shared_accesses as f64 * SHARED_WORK
            + threads as f64 * THREAD_WORK
            + waits as f64 * WAIT_WORK;
        work * self.scale
    }

    fn cycles(&self, launch: &Launch, static_shared: u64, device: &DeviceInfo) -> f64 {
        let (counts, geometry) = (&self.counts, launch.geometry);
        let blocks = geometry.blocks() as f64;
        let tensor_bytes =
            launch.arguments.iter().flat_map(Argument::parts).map(|(_, argument)| match argument {
                Argument::Pointer { buffer, .. } => buffer.bytes as f64,
                _ => 0.0,
            });
        // L2 absorbs what blocks share, so no more than the tensors themselves cross from DRAM.
        let touched = counts.distinct_sectors as f64 * self.sector_scale * SECTOR_BYTES * blocks;
        let dram = touched.min(tensor_bytes.sum()) / DRAM_BYTES_PER_CYCLE;

        let sectors = counts.read_sectors as f64 * self.sector_scale
            + counts.written_sectors as f64 * self.scale * L2_WRITE_WEIGHT;
        let l2 = sectors * SECTOR_BYTES * blocks / L2_BYTES_PER_CYCLE;

        let blocks_per_sm = geometry.blocks().div_ceil(device.multiprocessor_count.into());
        let l1_and_shared = counts.wavefronts as f64 * self.scale * blocks_per_sm as f64;

        let shared_bytes = (static_shared + u64::from(geometry.shared_memory_bytes)).max(1);
        let by_threads = u64::from(device.max_threads_per_multiprocessor)
            / geometry.threads_per_block().next_multiple_of(32);
        let by_shared = u64::from(device.max_shared_memory_per_multiprocessor_bytes) / shared_bytes;
        let waves = blocks_per_sm.div_ceil(by_threads.min(by_shared).clamp(1, MAX_RESIDENT_BLOCKS));
        let latency = counts.longest_warp_requests.max(1) as f64 * CYCLES_PER_REQUEST * waves as f64;

        dram.max(l2).max(l1_and_shared).max(latency)
    }
}
