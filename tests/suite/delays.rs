//! The build with delays that probes a card's schedules, as far as it can be tested with no GPU.

use std::fs::read_to_string;

use kopt_harness::lang::Unit;
use kopt_harness::lang::cuda::{Nvrtc, SCHEDULE_SYMBOL, Toolkit, with_delays};
use kopt_harness::spec::{ComputeCapability, DeviceInfo, Limits, Plan};
use object::{Object, ObjectSymbol};

use crate::common::{built_in_kernels, files_under};
use crate::library::problem;

const HOPPER: ComputeCapability = ComputeCapability { major: 9, minor: 0 };

#[test]
#[ignore = "needs NVRTC"]
fn real_kernels_compile_with_delays_and_have_a_schedule_to_set() {
    let nvrtc = Nvrtc::open(&Toolkit::find(None).unwrap()).unwrap();
    let device = DeviceInfo {
        compute_capability: HOPPER,
        emulated: false,
        max_shared_memory_per_block_optin_bytes: 227 << 10,
        ..DeviceInfo::emulator()
    };
    let built_in = built_in_kernels().into_iter().map(|(name, file)| (format!("examples/{name}"), file));
    let fixtures = ["cluster", "cooperative", "tensor_map"]
        .map(|name| ("tests/fixtures/scale".into(), format!("tests/fixtures/gpu/{name}.cu").into()));
    let gauntlet = ["split_k", "scan"].into_iter().flat_map(|name| {
        let folder = format!("tests/gauntlet/{name}");
        files_under(format!("{folder}/accept").as_ref()).into_iter().map(move |file| (folder.clone(), file))
    });
    for (folder, file) in built_in.chain(fixtures).chain(gauntlet) {
        let (problem, place) = (problem(&folder), file.display());
        let plan = Plan::parse(&read_to_string(&file).unwrap(), &problem.signature).unwrap();
        let instance = problem.instance(problem.cases.last().unwrap()).unwrap();
        let resolved = plan.resolve(&instance.scalars, &device).unwrap();
        let kernels = resolved.launches.into_iter().map(|launch| launch.kernel).collect();
        let mut unit = Unit::new(&plan, &resolved.configuration, kernels, Limits::default());
        unit.source.text = with_delays(&unit.source.text).unwrap();
        let image = nvrtc.compile(&unit, HOPPER).unwrap_or_else(|fault| panic!("{place}: {fault:?}"));
        let cubin = object::File::parse(&*image.bytes).unwrap();
        assert_eq!(cubin.symbol_by_name(SCHEDULE_SYMBOL).map(|symbol| symbol.size()), Some(8), "{place}");
    }
}
