//! The product's main loop. Its Hopper form runs on a model of that card's instructions.

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::common::{Sandbox, assert_verdict, repo};

fn read(file: &str) -> String {
    std::fs::read_to_string(repo(file)).unwrap()
}

/// The kernel with `hopper_model.h` for Hopper's instructions, and a struct for each tensor map.
fn on_the_model(kernel: &str) -> String {
    let header = read("harness/lang/cuda/include/kopt.cuh");
    let part = |name: &str| {
        let text = &header[header.find(name).unwrap()..];
        &text[..text.find("\n};\n").unwrap() + 4]
    };
    let structs = [part("template <int STAGES> struct Ring"), part("struct Operand")].concat();
    let model = read("tests/fixtures/hopper_model.h").replace("// RING AND OPERAND", &structs);
    let hopper = read("harness/lang/cuda/include/kopt_products_hopper.cuh").replace(">= 900", ">= 800");
    // These come after the plan's macros.
    let macros = Regex::new(r"\b(STAGES|TURNS|CLUSTER|ROWS|COLS|THREADS|BLOCKS)\b").unwrap();
    let parts = macros.replace_all(&(model + &hopper), "${1}_").into_owned();

    let map = r"// kopt: tensormap (\w+) = (\w+) dims\((.+), (.+)\) strides\((.+)\) box\((\d+), (\d+)\).*\n";
    let map = Regex::new(map).unwrap();
    let mut source = map.replace_all(kernel, "").into_owned();
    for found in map.captures_iter(kernel) {
        let [name, tensor, cols, rows, stride, box_cols, box_rows] = found.extract().1;
        let argument = Regex::new(&format!(r"(?m)^(// kopt: launch .*>>>(?:.*, |\()){name},")).unwrap();
        let fields = format!(
            "${{1}}{{{tensor}, {cols}, {rows}, {stride}, {box_cols}, {box_rows}, 128 / {box_cols}}},"
        );
        source = argument.replace_all(&source, fields).into_owned();
    }
    // The emulator has less shared memory, and with few blocks each has several tiles.
    let changes = [
        ("// kopt: require ARCH == 90\n", ""),
        ("CUtensorMap", "ModelMap"),
        (" cluster(CLUSTER, 1, 1)", ""),
        ("CLUSTER = 2, 1", "CLUSTER = 1"),
        ("SM_COUNT", "3"),
        ("STAGES = 4, 3", "STAGES = 2"),
        ("TURNS ? 6 : 4", "3"),
        ("COLS, 4,", "COLS, 3,"),
        ("let CLUSTER = 2", "let CLUSTER = 1"),
        ("1792", "1152"),
        ("1536", "1152"),
        ("196608", "147456"),
        ("#include <kopt.cuh>\n", &format!("#include <kopt.cuh>\n{parts}")),
    ];
    changes.iter().fold(source, |source, (old, new)| source.replace(old, new))
}

/// Judges the fixture on one case, so that its assertions run only a few times.
fn assertions(change: impl Fn(String) -> String) -> Value {
    let sandbox = Sandbox::with_workload();
    let cases = json!({
        "tensors": {"x": {"shape": ["rows", "cols"], "probe": false}, "y": {"shape": ["rows", "cols"]}},
        "ranges": {"a": {"min": 1.5, "max": 1.5}},
        "cases": [{"scalars": {"a": 1.5, "rows": 5, "cols": 33}}],
    });
    sandbox.write("w/input_cases.json", cases.to_string());
    sandbox.eval(&change(read("tests/fixtures/gpu/products.cu")), "--device cpu")
}

#[test]
fn the_portable_loop_gives_each_sum_once() {
    assert_verdict(&assertions(|source| source), "correct", "");
    let one_less = |source: String| source.replace("{20, 104, 24}", "{20, 96, 24}");
    assert_verdict(&assertions(one_less), "crashed", "balance");
}

#[test]
fn hoppers_loop_gives_each_sum_once_on_the_model() {
    for turns in ["IN_TURNS = 0", "IN_TURNS = 1"] {
        let hopper = |source: String| source.replace("WGMMA = 0", "WGMMA = 1").replace("IN_TURNS = 0", turns);
        assert_verdict(&assertions(|source| on_the_model(&hopper(source))), "correct", "");
    }
}

/// Judges a built-in workload's Hopper kernel on its correctness case, and on one with several tiles and steps.
fn built_in(name: &str, larger: Value, change: impl Fn(String) -> String) -> Value {
    let sandbox = Sandbox::new();
    sandbox.copy(repo(&format!("examples/{name}")).as_ref(), "w");
    let mut problem = sandbox.json("w/input_cases.json");
    problem["cases"] = json!([problem["cases"][0], {"scalars": larger}]);
    problem.as_object_mut().unwrap().remove("ranges");
    for tensor in problem["tensors"].as_object_mut().unwrap().values_mut() {
        tensor["probe"] = false.into();
    }
    sandbox.write("w/input_cases.json", problem.to_string());
    sandbox.eval(&on_the_model(&change(sandbox.read("w/kernels/2_wgmma.cu"))), "--device cpu")
}

/// That kernel is right on a card, so this tests the model.
#[test]
fn the_model_runs_the_bfloat16_product_and_knows_its_layouts() {
    let sizes = || json!({"M": 9, "N": 72, "K": 136});
    assert_verdict(&built_in("gemm-bf16", sizes(), |source| source), "correct", "");
    let wrong_step = |source: String| source.replace("2048 * i", "1024 * i");
    assert_verdict(&built_in("gemm-bf16", sizes(), wrong_step), "wrong", "");
}

#[test]
fn the_built_in_products_for_hopper_are_right_on_the_model() {
    let product = json!({"M": 130, "N": 272, "K": 272});
    let image =
        json!({"batch": 3, "height": 7, "width": 7, "inputs": 72, "outputs": 136, "size": 1, "stride": 1});
    let kernels = [
        ("linear-bf16", &product, ("TURNS = 0, 1", "TURNS = 1")),
        ("linear-tf32", &json!({"M": 9, "N": 272, "K": 100}), ("PARTS = 1, 2, 4", "PARTS = 4")),
        ("gemm-fp8", &json!({"M": 9, "N": 272, "K": 144}), ("ROWS = 128, 256", "ROWS = 128")),
        ("conv", &image, ("PARTS = 1, 3", "PARTS = 3")),
        (
            "linear-cross-entropy-backward",
            &json!({"tokens": 70, "classes": 264, "hidden": 16}),
            ("PARTS = 2, 1, 4", "PARTS = 4"),
        ),
    ];
    for (name, sizes, (old, new)) in kernels {
        println!("{name}");
        let change = |source: String| source.contains(old).then(|| source.replace(old, new)).unwrap();
        assert_verdict(&built_in(name, sizes.clone(), change), "correct", "");
    }
}
