//! The paths that only a card takes, on an emulator that reports itself as one. Its times are scripted.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use crate::check::{Implementation, LoadedWorkload, Replay, wide};
use crate::device::emulated::{Emulator, HostCompiler};
use crate::device::{Argument, Buffer, Call, Device, Module, Placement, Reset, Survey};
use crate::exec::{DeviceContext, Host, InputSpec, PERIOD};
use crate::lang::{Image, Unit};
use crate::measure;
use crate::spec::{DeviceInfo, Outcome, Problem, Sampling, Task};

struct ScriptedCard {
    emulator: Emulator,
    info: DeviceInfo,
    compiler: HostCompiler,
    folder: tempfile::TempDir,
    /// For each timed call, how many different buffers its launches were given first.
    timed: RefCell<Vec<usize>>,
}

#[rustfmt::skip]
impl Device for ScriptedCard {
    fn info(&self) -> &DeviceInfo { &self.info }
    fn load(&self, image: &Image) -> Outcome<Module> { self.emulator.load(image) }
    fn unload(&self, module: Module) { self.emulator.unload(module) }
    fn allocate(&self, bytes: usize, at: Placement) -> Outcome<Buffer> { self.emulator.allocate(bytes, at) }
    fn release(&self, buffer: Buffer) { self.emulator.release(buffer) }
    fn write(&self, to: Buffer, bytes: &[u8]) -> Outcome<()> { self.emulator.write(to, bytes) }
    fn read(&self, from: Buffer, bytes: &mut [u8]) -> Outcome<()> { self.emulator.read(from, bytes) }
    fn reset(&self, reset: Reset) -> Outcome<()> { self.emulator.reset(reset) }
    fn first_difference(&self, a: Buffer, b: Buffer) -> Outcome<Option<usize>> { self.emulator.first_difference(a, b) }
    fn run(&self, call: &Call) -> Outcome<()> { self.emulator.run(call) }
    fn survey(&self, call: &Call) -> Outcome<Survey> { self.emulator.survey(call) }

    fn time(&self, calls: &[&Call]) -> Outcome<Vec<f64>> {
        for &call in calls {
            let mut first = HashSet::new();
            for each in [call].into_iter().chain(&call.rotation) {
                self.run(each)?;
                if let Argument::Pointer { buffer, .. } = &each.launches[0].arguments[0] {
                    first.insert(buffer.address);
                }
            }
            self.timed.borrow_mut().push(first.len());
        }
        Ok(vec![1.0; calls.len()])
    }
}

impl Host for ScriptedCard {
    fn compile(&self, units: &[Unit]) -> Outcome<Vec<Image>> {
        units
            .iter()
            .map(|unit| self.compiler.compile(unit, self.folder.path(), tempfile::tempdir().unwrap().path()))
            .collect()
    }

    fn blob(&self, hash: &str) -> PathBuf {
        hash.into()
    }
}

/// An example with its last case alone, made as small as its first. Also returns its right kernel.
fn workload(example: &str, kernel: &str) -> (LoadedWorkload, Rc<ScriptedCard>, String) {
    let read = |file: &str| std::fs::read_to_string(format!("examples/real/{example}/{file}")).unwrap();
    let json = |file: &str| serde_json::from_str::<serde_json::Value>(&read(file)).unwrap();
    let mut cases = json("input_cases.json");
    cases["signature"] = json("config.json")["workload"]["signature"].take();
    let mut problem: Problem = serde_json::from_value(cases).unwrap();
    problem.cases[1].scalars = problem.cases[0].scalars.clone();
    problem.cases.remove(0);
    problem.setup = problem.setup.map(|file| read(&file));
    problem.canonical = problem.canonical.map(|file| read(&file));

    let (compiler, folder) = (HostCompiler::find().unwrap(), tempfile::tempdir().unwrap());
    compiler.prepare(folder.path()).unwrap();
    let info = DeviceInfo { emulated: false, ..DeviceInfo::emulator() };
    let card = Rc::new(ScriptedCard {
        emulator: Emulator::new(),
        info,
        compiler,
        folder,
        timed: RefCell::default(),
    });
    let (precision, limits, sampling) =
        (Default::default(), Default::default(), Sampling { warmup: 2, launches: 4 });
    let task = Task {
        problem,
        reference: read("reference.cu"),
        precision,
        sampling,
        limits,
        seed: 1,
        deterministic: true,
    };
    let workload =
        LoadedWorkload::new(DeviceContext { device: card.clone(), host: card.clone() }, task).unwrap();
    (workload, card, read(&format!("accept/{kernel}.cu")))
}

#[test]
fn a_graph_rotates_over_buffers_of_its_own_and_preparing_is_timed_apart() {
    let (workload, card, kernel) = workload("gemv-4bit", "repacked");
    let case = workload.check_listed(&kernel).unwrap().cases.remove(0);
    assert_eq!((case.timed_launches, case.prepare_ms), (Some(4), Some(1.0)));
    assert_eq!(card.timed.take(), [32, 32, 32, 32, 32, 32, 1, 1, 1]);

    measure::compare(
        &workload,
        &[Implementation::Candidate(kernel.clone()), Implementation::reference(&workload.task.reference)]
            .map(Into::into),
        1,
    )
    .unwrap();
    measure::screen(&workload, &kernel, 0, None).unwrap();
    assert_eq!(HashSet::from_iter(card.timed.take()), HashSet::from([32]));
}

#[test]
fn structured_workloads_are_timed_compared_and_replayed() {
    for (example, kernel, units) in
        [("spmv", "lanes_per_row", 2), ("top-k", "unordered", 1), ("strided", "pairs", 2)]
    {
        let (workload, _, kernel) = workload(example, kernel);
        assert_eq!(workload.check_listed(&kernel).unwrap().cases[0].latency_ms, Some(1.0));
        measure::race(&workload, &[kernel.clone(), workload.task.reference.clone()], 0, 2).unwrap();
        let replay = Replay::of_cases(&workload, &kernel, &[0]).unwrap();
        assert_eq!(replay.units.len(), units, "a replay cannot compile, so it carries its helpers");
        replay.run(&workload.context).unwrap();
    }
}

#[test]
fn a_reference_whose_index_wraps_is_found_out() {
    let (sound, ..) = workload("strided", "pairs");
    let reference = sound.task.reference.replace("k[token * ld + c]", "k[(token * ld + c) % (4 * ld)]");
    let wrapping =
        LoadedWorkload::new(sound.context.clone(), Task { reference, ..sound.task.clone() }).unwrap();
    let reaches = |workload: &LoadedWorkload| {
        wide::reference_reaches(&workload.oracle, &workload.data(&workload.cases[0]).unwrap(), 4 * 91)
            .unwrap()
    };
    assert!(reaches(&sound) && !reaches(&wrapping));
}

#[test]
fn a_periodic_fill_repeats_to_its_end_but_not_at_a_power_of_two() {
    let (workload, ..) = workload("strided", "pairs");
    let mut inputs = InputSpec { periodic: true, ..workload.cases[0].inputs.clone() };
    inputs.instance.tensors[1].shape = vec![3 * PERIOD + 5];
    let start = inputs.generate(&workload.oracle.helpers).unwrap();
    let buffer = start[1].as_ref().unwrap().buffer;
    let bytes = workload.context.device.contents(buffer).unwrap();
    let values = inputs.instance.tensors[1].dtype.decode(&bytes);
    assert!(values[PERIOD..] == values[..values.len() - PERIOD]);
    for limit in wide::LIMITS {
        assert_ne!(values[limit % PERIOD..][..64], values[..64]);
    }
}
