use super::{Convention, Entry, Plan, Resolved, Slot, Specialized};
use crate::spec::{DType, DeviceInfo, Limits, Number, Problem, Scalars};

const FUNCTION: &str = "import triton\n@triton.jit\ndef k(x, y, n, B: tl.constexpr = 1): pass\n";

fn problem() -> Problem {
    let text = r#"{"signature": "void f(const float* x, float* y, long long n)",
        "tensors": {"x": {"shape": [4], "align": 4}, "y": {"shape": [4]}},
        "ranges": {"n": {"min": 1, "max": 8000000000}}, "cases": [{"scalars": {"n": 64}}]}"#;
    serde_json::from_str(text).unwrap()
}

fn resolve(lines: &str, n: i64) -> anyhow::Result<(Plan, Resolved)> {
    let plan = Plan::parse(&format!("{lines}\n{FUNCTION}"), &problem().signature)?.aligned_as(&problem());
    let resolved =
        plan.resolve(&Scalars::from([("n".into(), Number::Int(n.into()))]), &DeviceInfo::emulator())?;
    Ok((plan, resolved))
}

#[test]
fn a_hint_is_given_only_where_it_holds() {
    let pointer = |aligned| Specialized::Pointer { dtype: DType::Float32, aligned };
    for (n, dtype, aligned) in
        [(1, DType::Int32, false), (48, DType::Int32, true), (1 << 31, DType::Int64, true)]
    {
        let (_, resolved) = resolve("# kopt: launch k<<<1>>>(x, y, n, True)", n).unwrap();
        let constant = Specialized::Constant { value: "True".into() };
        let expected = [pointer(false), pointer(true), Specialized::Scalar { dtype, aligned }, constant];
        assert_eq!(resolved.configuration.entries[0].arguments, expected);
    }
}

#[test]
fn a_truth_value_is_a_python_bool_and_a_number_is_not() {
    let names = "# kopt: tune F = False, True\n# kopt: tune N = 1, 0\n# kopt: let G = n > 5 ? !F : F";
    let cases = [
        ("False", "False"),
        ("true", "True"),
        ("n % 2 == 0", "False"),
        ("N && n", "True"),
        ("F", "False"),
        ("G | F", "True"),
        ("N", "1"),
        ("G + F", "1"),
        ("G ? 1 : 0", "1"),
    ];
    for (given, value) in cases {
        let (_, resolved) =
            resolve(&format!("{names}\n# kopt: launch k<<<1>>>(x, y, {given}, {given})"), 7).unwrap();
        let arguments = &resolved.configuration.entries[0].arguments;
        assert_eq!(arguments[3], Specialized::Constant { value: value.into() }, "{given}");
        assert_eq!(
            matches!(arguments[2], Specialized::Scalar { dtype: DType::Bool, .. }),
            value != "1",
            "{given}"
        );
    }
}

#[test]
fn mistakes_name_their_fix() {
    let cases = [
        ("launch k<<<1>>>(x, y)", "`tl.constexpr` ones too: x, y, n, B"),
        ("launch k<<<1>>>(x, y, n == 1, B=256)", "by position, `tl.constexpr` ones too, so leave out `B=`"),
        ("launch k<<<1>>>(x, y, n, num_warps = 8)", "write `warps(N)` after"),
        ("launch kk<<<1>>>(x, y, n)", "no function `kk`"),
        ("launch k<<<1>>>(x, y, n) cluster(2)", "`# kopt: launch kernel<<<GRID>>>(ARGS) [warps(N)]"),
        ("launch k<<<1>>>(x, y, n) warps(3)", "powers of two"),
        ("launch k<<<1>>>(x, y, n) stages(S)", "unknown name `S`"),
        ("launch k<<<1>>>(x, y, n, y)", "takes a number"),
        ("launch k<<<1>>>(x, y, {n})", "no struct"),
        ("let A = 1", "# kopt: launch f<<<ceil_div(n, 256)>>>(x, y, n)"),
        ("tensormap t = y dims(4) box(4) swizzle(32)", "Triton chooses"),
        ("tensormap t = y dims(4) box(4) if n > 9\n# kopt: launch k<<<1>>>(x, t, n)", "the same `if`"),
    ];
    for (line, words) in cases {
        let error = resolve(&format!("# kopt: {line}"), 1).unwrap_err().to_string();
        assert!(error.contains(words), "{line}: {error}");
    }
}

#[test]
fn a_line_in_a_string_is_no_part_of_the_plan() {
    let quoted =
        "'''It's\n# kopt: tune A = 1\n# kopt: pick A = 1\n'''\nX = \"\\\n# kopt: launch k<<<2>>>(y)\"\n";
    let plan = "# it's\n# kopt: tune T = 1, 2\n# kopt: launch k<<<1>>>(x, y, n)";
    let (plan, _) = resolve(&format!("{quoted}{plan}"), 1).unwrap();
    let lines = "// kopt: tune T = 1, 2\n// kopt: launch k<<<1>>>(x, y, n)\n";
    assert_eq!(Plan::lines_of(&plan.source), lines);
    assert!(Plan::with_picks(&plan.source, &[]).contains(quoted));
}

#[test]
fn a_dispatch_routes_each_shape_to_the_build_that_kopt_itself_runs() {
    let lines = "# kopt: tune T = 1, 2\n# kopt: pick T = 2 if n > 100\n# kopt: let NUM_WARPS = n > 5000 ? 8 : 4\n\
                 # kopt: launch k<<<1>>>(x, y, n, T * min(next_pow2(n), 64))\n# kopt: launch k<<<2>>>(x, y, 3, n > 50) if n % 3 == 0";
    let convention = |entry: &Entry| Convention {
        threads: 32 * entry.warps.unwrap(),
        shared_bytes: 0,
        ctas: 1,
        scratch_bytes: 128,
        slots: vec![Slot::Argument { argument: 2 }, Slot::Scratch],
    };
    let compile = |all: &[&Resolved]| {
        Ok(all.iter().map(|each| each.configuration.entries.iter().map(convention).collect()).collect())
    };
    let (plan, device) = (resolve(lines, 1).unwrap().0, DeviceInfo::emulator());
    let dispatch = plan.dispatch_specialized(&problem(), &device, Limits::default(), compile).unwrap();
    for n in (1..200).chain(4990..5050).chain((1 << 31) - 50..(1 << 31) + 50) {
        let taken = dispatch.routes.iter().find(|(test, _)| test.eval(&|_| Ok(n)).unwrap() != 0);
        let variant = &dispatch.variants[taken.unwrap_or_else(|| panic!("no route for {n}")).1];
        assert_eq!(variant.configuration, resolve(lines, n).unwrap().1.configuration, "{n}");
        assert_eq!(variant.scratch.len(), variant.kernels.len());
    }
}
