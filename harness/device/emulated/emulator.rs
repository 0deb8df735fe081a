//! The emulator as a [`Device`].

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::{ptr, slice};

use anyhow::{Context, anyhow};

use super::interpreted::{InterpreterLink, TritonProgram};
use super::launch::{MAX_THREADS, Prepared};
use super::library::Program;
use super::memory::{Heap, Stacks};
use super::survey::{of_counts, survey};
use crate::device::{Buffer, Call, Device, Module, Placement, Reset, Schedule, Survey};
use crate::lang::Image;
use crate::spec::{DeviceInfo, Fault, Outcome};
use crate::support::address_space;

/// Each worker has a copy of every library, and a mapping for each stack.
const MAX_WORKERS: usize = 16;
const NOT_LOADED: &str = "the call's module is not loaded";

/// Runs kernels in this process, which should be one that can be killed: a kernel may hang.
pub struct Emulator {
    info: DeviceInfo,
    cores: usize,
    state: RefCell<State>,
    interpreter: Option<Rc<dyn InterpreterLink>>,
}

#[derive(Default)]
struct State {
    heap: Heap,
    programs: HashMap<Module, Program>,
    interpreted: HashMap<Module, Rc<TritonProgram>>,
    modules_loaded: usize,
    stacks: Vec<Stacks>,
}

impl Emulator {
    pub fn new() -> Self {
        let cores = address_space::threads().min(MAX_WORKERS);
        Self { info: DeviceInfo::emulator(), cores, state: RefCell::default(), interpreter: None }
    }

    /// One that also runs Triton.
    pub(crate) fn with_interpreter(link: Rc<dyn InterpreterLink>) -> Self {
        Self { interpreter: Some(link), ..Self::new() }
    }

    fn interpreted(&self, module: Module) -> Option<(Rc<TritonProgram>, &dyn InterpreterLink)> {
        self.state.borrow().interpreted.get(&module).cloned().zip(self.interpreter.as_deref())
    }

    /// The start of a buffer that must be live and hold at least `bytes`.
    fn pointer(&self, buffer: Buffer, bytes: usize) -> Outcome<*mut u8> {
        if bytes > buffer.bytes {
            return Err(anyhow!("{bytes} bytes do not fit a buffer of {}", buffer.bytes).into());
        }
        self.state.borrow().heap.pointer(buffer)
    }

    /// False if the blocks cannot run backwards, because one waits for an earlier one.
    fn run_blocks(&self, call: &Call, backwards: bool) -> Outcome<bool> {
        let zeroing = call.zeroed.iter().map(|&buffer| Reset::Fill { buffer, byte: 0 });
        call.resets.iter().copied().chain(zeroing).try_for_each(|reset| self.reset(reset))?;
        if let Some((program, link)) = self.interpreted(call.module) {
            return program.run(call, backwards, self, link);
        }
        let garbage = call.poison();
        let State { heap, programs, stacks, .. } = &mut *self.state.borrow_mut();
        let program = programs.get_mut(&call.module).context(NOT_LOADED)?;
        // A flag that cannot be told from data would look like a race, and a wait for it like work.
        let [backwards, watched] =
            [backwards, call.finds_races].map(|on| on && !program.layout.hides_volatile);
        for launch in &call.launches {
            // The order of atomics shows in the result, so blocks that use them run one at a time.
            let in_turn =
                watched || program.layout.kernels.get(launch.kernel).is_none_or(|entry| entry.uses_atomics);
            let blocks = launch.geometry.blocks();
            let workers = if in_turn { 1 } else { blocks.clamp(1, self.cores as u64) as usize };
            program.ensure_copies(workers)?;
            let prepared =
                Prepared::new(program, launch, |buffer| heap.pointer(buffer).map(|_| buffer.address))?;
            let stacks = stacks_for(stacks, workers)?;
            if !in_turn {
                prepared.run(0..blocks, stacks, garbage)?;
            } else if !prepared.run_in_turn(&mut stacks[0], garbage, backwards, watched)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Default for Emulator {
    fn default() -> Self {
        Self::new()
    }
}

fn stacks_for(stacks: &mut Vec<Stacks>, workers: usize) -> Outcome<&mut [Stacks]> {
    while stacks.len() < workers {
        stacks.push(Stacks::reserve(MAX_THREADS)?);
    }
    Ok(&mut stacks[..workers])
}

impl Device for Emulator {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn load(&self, image: &Image) -> Outcome<Module> {
        let mut state = self.state.borrow_mut();
        let module = Module(state.modules_loaded);
        state.modules_loaded += 1;
        if let Some(program) = TritonProgram::load(image)? {
            state.interpreted.insert(module, Rc::new(program));
        } else {
            state.programs.insert(module, Program::load(image)?);
        }
        Ok(module)
    }

    fn unload(&self, module: Module) {
        let mut state = self.state.borrow_mut();
        state.programs.remove(&module);
        state.interpreted.remove(&module);
    }

    fn allocate(&self, bytes: usize, _: Placement) -> Outcome<Buffer> {
        let heap = &mut self.state.borrow_mut().heap;
        if heap.used_bytes().saturating_add(bytes as u64) > self.info.total_memory_bytes {
            return Err(Fault::OutOfMemory(bytes));
        }
        heap.allocate(bytes)
    }

    fn release(&self, buffer: Buffer) {
        self.state.borrow_mut().heap.release(buffer);
    }

    fn write(&self, to: Buffer, bytes: &[u8]) -> Outcome<()> {
        let to = self.pointer(to, bytes.len())?;
        // SAFETY: `pointer` found room for the bytes in a live allocation.
        unsafe { ptr::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    fn read(&self, from: Buffer, bytes: &mut [u8]) -> Outcome<()> {
        let from = self.pointer(from, bytes.len())?;
        // SAFETY: `pointer` found that many bytes in a live allocation.
        unsafe { ptr::copy(from, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn reset(&self, reset: Reset) -> Outcome<()> {
        match reset {
            Reset::Fill { buffer, byte } => {
                let to = self.pointer(buffer, buffer.bytes)?;
                // SAFETY: `pointer` found the buffer in a live allocation.
                unsafe { to.write_bytes(byte, buffer.bytes) };
            }
            Reset::Copy { to, from } => {
                let (target, source) = (self.pointer(to, from.bytes)?, self.pointer(from, from.bytes)?);
                // SAFETY: `pointer` found that many bytes on both sides.
                unsafe { ptr::copy(source, target, from.bytes) };
            }
        }
        Ok(())
    }

    fn first_difference(&self, a: Buffer, b: Buffer) -> Outcome<Option<usize>> {
        const CHUNK: usize = 4096;
        let (bytes, a, b) = (a.bytes, self.pointer(a, b.bytes)?, self.pointer(b, a.bytes)?);
        // SAFETY: `pointer` found that many bytes on both sides, and nothing writes during this call.
        let (a, b) = unsafe { (slice::from_raw_parts(a, bytes), slice::from_raw_parts(b, bytes)) };
        let chunk = a.chunks(CHUNK).zip(b.chunks(CHUNK)).position(|(a, b)| a != b);
        Ok(chunk.and_then(|chunk| (chunk * CHUNK..bytes).find(|&at| a[at] != b[at])))
    }

    fn run(&self, call: &Call) -> Outcome<()> {
        if !self.run_blocks(call, call.schedule == Schedule::Backwards)? {
            self.run_blocks(call, false)?;
        }
        Ok(())
    }

    fn time(&self, _: &[&Call]) -> Outcome<Vec<f64>> {
        Err(anyhow!("the CPU emulator has no times to report; only a GPU does").into())
    }

    fn finds_races_in(&self, module: Module) -> bool {
        self.state.borrow().programs.get(&module).is_none_or(|program| !program.layout.hides_volatile)
    }

    fn survey(&self, call: &Call) -> Outcome<Survey> {
        if let Some((program, link)) = self.interpreted(call.module) {
            return Ok(of_counts(call, program.trace(call, link)?, &self.info));
        }
        let State { programs, stacks, .. } = &mut *self.state.borrow_mut();
        let program = programs.get(&call.module).context(NOT_LOADED)?;
        survey(program, call, &mut stacks_for(stacks, 1)?[0], &self.info)
    }
}
