//! The emulator's memory, modules and launch limits.

use kopt_harness::device::emulated::Emulator;
use kopt_harness::device::{Argument, Call, Device, Launch, Placement, Reset};
use kopt_harness::spec::Verdict::{CompileError, Unsupported};
use kopt_harness::spec::{DType, Fault, Geometry, TensorMapLayout};

use super::rig::{Rig, assert_rejected, compile, geometry, line, pointer};

#[test]
fn memory_is_copied_compared_and_limited() {
    let device = Emulator::new();
    let [a, b] = [(); 2].map(|()| device.allocate(10_000, Placement::BeforeUnmapped).unwrap());
    device.reset(Reset::Fill { buffer: a, byte: 7 }).unwrap();
    device.reset(Reset::Copy { to: b, from: a }).unwrap();
    assert_eq!(device.first_difference(a, b).unwrap(), None);
    device.write(b.slice(9000, 1), &[8]).unwrap();
    assert_eq!(device.first_difference(a, b).unwrap(), Some(9000));
    assert_eq!(device.allocate(0, Placement::Anywhere).unwrap().bytes, 0);

    let total = device.info().total_memory_bytes as usize;
    assert!(
        matches!(device.allocate(total, Placement::Anywhere), Err(Fault::OutOfMemory(bytes)) if bytes == total)
    );
    device.release(a);
    device.release(b);
    assert!(matches!(device.write(a, &[0]), Err(Fault::Harness(_))));
    assert!(device.allocate(total, Placement::Anywhere).is_ok());
    assert!(matches!(device.time(&[]), Err(Fault::Harness(_))));
}

#[test]
fn a_new_module_never_runs_an_unloaded_ones_code() {
    let images =
        [1, 2].map(|n| compile(&format!("__global__ void k(char* y) {{ *y = {n}; }}"), &["k"]).unwrap());
    let device = Emulator::new();
    let y = device.allocate(1, Placement::Anywhere).unwrap();
    for round in 0..6 {
        let module = device.load(&images[round % 2]).unwrap();
        let launches =
            vec![Launch { kernel: 0, geometry: line(4, 1), arguments: vec![pointer("y", y, true)] }];
        device.run(&Call { module, launches, ..Call::default() }).unwrap();
        device.unload(module);
        let mut got = [0];
        device.read(y, &mut got).unwrap();
        assert_eq!(usize::from(got[0]), 1 + round % 2);
    }
}

#[test]
fn launches_beyond_the_emulator_are_turned_down() {
    let rig = Rig::new(
        "__global__ void k(const float*, float* y, int) { __shared__ float s[1024]; *y = s[0]; }",
        &["k"],
    );
    let cases = [
        (Geometry { cluster: Some([2, 1, 1]), ..line(2, 32) }, Unsupported, "clusters"),
        (Geometry { cooperative: true, ..line(2, 32) }, Unsupported, "cooperative"),
        (line(1, 2048), CompileError, "2048 threads"),
        (geometry([1; 3], [1; 3], 160 << 10), CompileError, "4096 static and 163840 dynamic"),
    ];
    for (geometry, verdict, phrase) in cases {
        assert_rejected(rig.run("k", geometry, 1), verdict, &[phrase], phrase);
    }

    let dtype = DType::from_cuda("float").unwrap();
    let layout =
        TensorMapLayout { dtype, dims: vec![4], stride_bytes: Vec::new(), tile: vec![4], swizzle_bytes: 0 };
    let map = Argument::TensorMap {
        name: "map".into(),
        buffer: rig.device.allocate(16, Placement::Anywhere).unwrap(),
        layout,
    };
    assert_rejected(
        rig.device.run(&rig.call("k", line(1, 1), vec![map])),
        Unsupported,
        &["tensor maps"],
        "map",
    );
}
