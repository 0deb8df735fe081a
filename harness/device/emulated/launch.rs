//! Runs one launch, on one worker or spread over several.

use std::ops::Range;
use std::thread;

use anyhow::{Context, anyhow};

use super::abi::{Counts, Job, MAX_ARGUMENTS, Progress, Region, Report, Space, problem};
use super::diagnose::unsupported;
use super::explain::FaultSite;
use super::layout::{Entry, Extent};
use super::library::{Library, Program};
use super::memory::{STACK_BYTES, Stacks};
use crate::device::{Argument, Buffer, Launch};
use crate::lang::Parameter;
use crate::spec::{Fault, Geometry, Outcome, Verdict};

pub(super) const MAX_THREADS: usize = 1024;

/// A launch that the emulator can run, with its arguments as the runtime takes them.
pub(super) struct Prepared<'a> {
    pub entry: &'a Entry,
    program: &'a Program,
    geometry: Geometry,
    arguments: Vec<u64>,
    tensors: Vec<(&'a str, Region)>,
    /// For the tensors whose parameters have a plain type.
    element_bytes: Vec<(&'a str, u64)>,
}

/// Which blocks to run, and how.
struct Share {
    progress: Progress,
    end_block: u64,
    blocks_per_claim: u64,
    traced_threads: u64,
    event_budget: u64,
    /// What shared memory starts as. A survey runs on zeros, which are harmless as indices.
    garbage: u8,
    backwards: bool,
    watches_global: bool,
}

impl Share {
    fn of(blocks: Range<u64>, blocks_per_claim: u64) -> Self {
        let progress = Progress { next_block: blocks.start.into(), first_faulty_block: u64::MAX.into() };
        Self {
            progress,
            end_block: blocks.end,
            blocks_per_claim,
            traced_threads: 0,
            event_budget: 0,
            garbage: 0,
            backwards: false,
            watches_global: false,
        }
    }
}

impl<'a> Prepared<'a> {
    /// `locate` gives the host memory behind a pointer argument, and vouches that it is mapped.
    pub(super) fn new(
        program: &'a Program,
        launch: &'a Launch,
        mut locate: impl FnMut(Buffer) -> Outcome<u64>,
    ) -> Outcome<Self> {
        let entry =
            program.layout.kernels.get(launch.kernel).context("the launch names no kernel of its image")?;
        let geometry = launch.geometry;
        if geometry.cluster.is_some() {
            return Err(unsupported("thread block clusters"));
        }
        if geometry.cooperative {
            return Err(unsupported("cooperative launches"));
        }
        let threads = geometry.block.iter().fold(1, |threads: usize, &n| threads.saturating_mul(n as usize));
        if !(1..=MAX_THREADS).contains(&threads) {
            let reason = format!(
                "a block of `{}` has {threads} threads, and must have 1 to {MAX_THREADS}",
                entry.name
            );
            return Err(Fault::kernel(Verdict::CompileError, reason));
        }
        entry.check_shared_memory(geometry.shared_memory_bytes)?;

        let (mut arguments, mut tensors) = (Vec::new(), Vec::new());
        for argument in &launch.arguments {
            let size =
                if let Argument::Struct { bytes, .. } = argument { bytes.next_multiple_of(8) } else { 8 };
            let mut image = vec![0; size];
            for (offset, part) in argument.parts() {
                let bytes = match part {
                    Argument::Pointer { name, buffer, writable } => {
                        let space = if *writable { Space::Output } else { Space::Input };
                        let start = locate(*buffer)?;
                        tensors.push((name.as_str(), Region { start, bytes: buffer.bytes as u64, space }));
                        start.to_le_bytes().to_vec()
                    }
                    Argument::Value(bytes) if bytes.len() <= 8 => bytes.clone(),
                    _ => return Err(unsupported("tensor maps")),
                };
                image[offset..][..bytes.len()].copy_from_slice(&bytes);
            }
            arguments.extend(image.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
        }
        if arguments.len() > MAX_ARGUMENTS {
            return Err(unsupported(format!("a kernel with over {MAX_ARGUMENTS} words of parameters")));
        }
        let parameters = program.kernels.get(launch.kernel).into_iter().flat_map(|kernel| &kernel.parameters);
        let element_bytes = launch.arguments.iter().zip(parameters).filter_map(|pair| match pair {
            (Argument::Pointer { name, .. }, Parameter::Pointer { element: Some(dtype) }) => {
                Some((name.as_str(), dtype.size() as u64))
            }
            _ => None,
        });
        Ok(Self { entry, program, geometry, arguments, tensors, element_bytes: element_bytes.collect() })
    }

    /// Takes one worker for each of `stacks`, as far as the program has copies.
    pub(super) fn run(&self, blocks: Range<u64>, stacks: &mut [Stacks], garbage: u8) -> Outcome<()> {
        let claim = ((blocks.end - blocks.start) / (64 * stacks.len() as u64)).clamp(1, 64);
        let share = Share { garbage, ..Share::of(blocks, claim) };
        let work = |(library, stacks): (&Library, &mut Stacks)| match self.execute(library, stacks, &share) {
            Ok(report) if report.problem == problem::NONE => None,
            Ok(report) => Some((report.block, self.explain(library, &report))),
            Err(fault) => Some((0, fault)),
        };
        let mut workers = self.program.copies.iter().zip(stacks);
        let faults = thread::scope(|scope| {
            let own = workers.next();
            // A thread that cannot start leaves its blocks to the others.
            let others: Vec<_> = workers
                .filter_map(|worker| thread::Builder::new().spawn_scoped(scope, || work(worker)).ok())
                .collect();
            let mut faults = vec![own.and_then(work)];
            let lost = |_| Some((0, anyhow!("an emulator thread panicked").into()));
            faults.extend(others.into_iter().map(|other| other.join().unwrap_or_else(lost)));
            faults
        });
        faults.into_iter().flatten().min_by_key(|(block, _)| *block).map_or(Ok(()), |(_, fault)| Err(fault))
    }

    /// Runs one block at a time. It is false if they ran backwards and one waited for an earlier block.
    pub(super) fn run_in_turn(
        &self,
        stacks: &mut Stacks,
        garbage: u8,
        backwards: bool,
        watches_global: bool,
    ) -> Outcome<bool> {
        let library = self.program.copies.first().context("the kernel is not loaded")?;
        let share = Share { garbage, backwards, watches_global, ..Share::of(0..self.geometry.blocks(), 64) };
        let report = self.execute(library, stacks, &share)?;
        match report.problem {
            problem::NONE => Ok(true),
            problem::STUCK => Ok(false),
            _ => Err(self.explain(library, &report)),
        }
    }

    fn explain(&self, library: &Library, report: &Report) -> Fault {
        let (kernel, regions) = (&self.entry.name, &self.regions(library));
        FaultSite { kernel, geometry: self.geometry, regions, element_bytes: &self.element_bytes }
            .explain(report)
    }

    /// Traces the first `threads` of one block, and says whether it reached the end of `event_budget`.
    pub(super) fn trace(
        &self,
        stacks: &mut Stacks,
        block: u64,
        threads: u64,
        event_budget: u64,
    ) -> Outcome<(Counts, bool)> {
        let library = self.program.copies.first().context("the kernel is not loaded")?;
        let share = Share { traced_threads: threads, event_budget, ..Share::of(block..block + 1, 1) };
        let report = self.execute(library, stacks, &share)?;
        if report.problem == problem::OUT_OF_MEMORY {
            return Err(Fault::OutOfMemory(report.bytes as usize));
        }
        Ok((report.counts, report.problem == problem::CUT))
    }

    /// All that the kernel may touch, but for its stack.
    fn regions(&self, library: &Library) -> Vec<(&str, Region)> {
        let layout = &self.program.layout;
        let region = |offset, bytes, space| Region { start: library.address(offset), bytes, space };
        let named =
            |extent: &'a Extent, space| (extent.name.as_str(), region(extent.offset, extent.bytes, space));
        let dynamic = region(layout.dynamic_shared, self.geometry.shared_memory_bytes.into(), Space::Shared);
        let mut regions = self.tensors.clone();
        regions.extend(self.entry.shared.iter().map(|variable| named(variable, Space::Shared)));
        regions.push(("dynamic shared memory", dynamic));
        regions.extend(layout.constants.iter().map(|constant| named(constant, Space::Constant)));
        regions
    }

    fn execute(&self, library: &Library, stacks: &mut Stacks, share: &Share) -> Outcome<Report> {
        let regions: Vec<Region> = self.regions(library).into_iter().map(|(_, region)| region).collect();
        let job = Job {
            entry: library.address(self.entry.offset),
            arguments: self.arguments.as_ptr(),
            argument_count: self.arguments.len() as u64,
            regions: regions.as_ptr(),
            region_count: regions.len() as u64,
            grid: self.geometry.grid,
            block: self.geometry.block,
            stacks: stacks.open(self.geometry.threads_per_block() as usize)?,
            stack_bytes: STACK_BYTES as u64,
            progress: &share.progress,
            end_block: share.end_block,
            blocks_per_claim: share.blocks_per_claim,
            traced_threads: share.traced_threads,
            event_budget: share.event_budget,
            garbage: share.garbage.into(),
            backwards: share.backwards.into(),
            watches_global: share.watches_global.into(),
        };
        let mut report = Report::default();
        // SAFETY: all that the job points to outlives the call, its sizes were checked against the
        // runtime's limits in `new`, and no other thread uses this copy of the library or these stacks.
        unsafe { (library.run)(&job, &mut report) };
        Ok(report)
    }
}
