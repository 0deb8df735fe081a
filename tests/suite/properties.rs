//! Seeded property tests of the signature, expression and plan parsers.

use kopt_harness::spec::{
    DType, DeviceInfo, Expr, Fill, Number, Operand, Plan, Resolved, Role, Scalars, Signature, Value,
    blank_comments,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const SIGNATURE: &str = "void f(const float* x, float* y, long long n, long long m)";

fn resolve(statements: &[String], n: i64, m: i64) -> anyhow::Result<Resolved> {
    let source: String = statements.iter().map(|statement| format!("// kopt: {statement}\n")).collect();
    resolve_source(&source, n, m)
}

fn resolve_source(source: &str, n: i64, m: i64) -> anyhow::Result<Resolved> {
    let scalars = Scalars::from([("n".into(), Number::Int(n.into())), ("m".into(), Number::Int(m.into()))]);
    Plan::parse(source, &SIGNATURE.parse()?)?.resolve(&scalars, &DeviceInfo::emulator())
}

/// What a kernel is given for an expression as its argument.
fn evaluate(text: &str, n: i64, m: i64) -> Option<i64> {
    match resolve(&[format!("launch k<<<1, 1>>>({text})")], n, m).ok()?.launches[0].arguments[..] {
        [Value::Scalar(number)] => number.as_i64(),
        ref other => panic!("{text} gave {other:?}"),
    }
}

/// A model of C's expressions that shares nothing with the parser.
#[derive(Debug, Clone)]
enum Tree {
    Literal(i64),
    N,
    M,
    Unary(&'static str, Box<Tree>),
    Binary((&'static str, u8), Box<[Tree; 2]>),
    Call(&'static str, Box<[Tree; 2]>),
    Choice(Box<[Tree; 3]>),
}

/// With the C standard's precedence: 3 binds tightest.
#[rustfmt::skip]
const OPERATORS: [(&str, u8); 18] = [
    ("*", 3), ("/", 3), ("%", 3), ("+", 4), ("-", 4), ("<<", 5), (">>", 5), ("<", 6), ("<=", 6), (">", 6),
    (">=", 6), ("==", 7), ("!=", 7), ("&", 8), ("^", 9), ("|", 10), ("&&", 11), ("||", 12),
];
const LOOSEST: u8 = 13;

impl Tree {
    /// With only the parentheses that a place of this precedence needs.
    fn text(&self, place: u8) -> String {
        let (own, text) = match self {
            Self::Literal(value) if value % 3 == 1 => (0, format!("{value:#x}LL")),
            Self::Literal(value) => (0, value.to_string()),
            Self::N => (0, "n".into()),
            Self::M => (0, "m".into()),
            Self::Unary("next_pow2", a) => (0, format!("next_pow2({})", a.text(LOOSEST))),
            Self::Unary(operator, a) => (2, format!("{operator} {}", a.text(2))),
            Self::Binary((operator, own), both) => {
                (*own, format!("{} {operator} {}", both[0].text(*own), both[1].text(own - 1)))
            }
            Self::Call(name, both) => {
                (0, format!("{name}({}, {})", both[0].text(LOOSEST), both[1].text(LOOSEST)))
            }
            Self::Choice(all) => (
                LOOSEST,
                format!("{} ? {} : {}", all[0].text(12), all[1].text(LOOSEST), all[2].text(LOOSEST)),
            ),
        };
        if own > place { format!("({text})") } else { text }
    }

    /// `None` for an overflow, a division by zero or a shift out of range.
    fn value(&self, n: i64, m: i64) -> Option<i64> {
        let of = |tree: &Self| tree.value(n, m);
        match self {
            Self::Literal(value) => Some(*value),
            Self::N => Some(n),
            Self::M => Some(m),
            Self::Unary("-", a) => of(a)?.checked_neg(),
            Self::Unary("!", a) => Some((of(a)? == 0).into()),
            Self::Unary("~", a) => Some(!of(a)?),
            Self::Unary(_, a) => of(a).and_then(|a| (0..63).map(|bits| 1 << bits).find(|power| *power >= a)),
            Self::Choice(all) => of(&all[if of(&all[0])? != 0 { 1 } else { 2 }]),
            Self::Binary((name, _), both) | Self::Call(name, both) => match (*name, of(&both[0])?) {
                ("&&", 0) => Some(0),
                ("||", a) if a != 0 => Some(1),
                (name, a) => apply(name, a, of(&both[1])?),
            },
        }
    }
}

fn apply(name: &str, a: i64, b: i64) -> Option<i64> {
    match name {
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "/" => a.checked_div(b),
        "%" => (b != 0).then(|| a.wrapping_rem(b)),
        "<<" => (0..64).contains(&b).then(|| a << b).filter(|shifted| shifted >> b == a),
        ">>" => (0..64).contains(&b).then(|| a >> b),
        "&" => Some(a & b),
        "^" => Some(a ^ b),
        "|" => Some(a | b),
        "&&" | "||" => Some((b != 0).into()),
        "min" => Some(a.min(b)),
        "max" => Some(a.max(b)),
        "ceil_div" => (-(i128::from(-b.signum()) * i128::from(a)).checked_div_euclid(i128::from(b).abs())?)
            .try_into()
            .ok(),
        "!=" => Some((a != b).into()),
        comparison => Some(comparison.contains(['<', '=', '>'][(a.cmp(&b) as i8 + 1) as usize]).into()),
    }
}

fn trees() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![6 => (0..9i64).prop_map(Tree::Literal), 1 => (0..=i64::MAX).prop_map(Tree::Literal), 2 => Just(Tree::N), 2 => Just(Tree::M)];
    leaf.prop_recursive(5, 40, 2, |tree| {
        let pair = || [tree.clone(), tree.clone()].prop_map(Box::new);
        prop_oneof![
            6 => (select(&OPERATORS[..]), pair()).prop_map(|(operator, both)| Tree::Binary(operator, both)),
            1 => (select(&["min", "max", "ceil_div"][..]), pair()).prop_map(|(name, both)| Tree::Call(name, both)),
            1 => (select(&["-", "!", "~", "next_pow2"][..]), tree.clone()).prop_map(|(name, a)| Tree::Unary(name, a.into())),
            1 => [tree.clone(), tree.clone(), tree.clone()].prop_map(|all| Tree::Choice(all.into())),
        ]
    })
}

fn scalars() -> impl Strategy<Value = i64> {
    prop_oneof![6 => -70..70i64, 1 => select(&[i64::MIN, -1, i64::MAX][..]), 1 => any::<i64>()]
}

const TYPES: [(&str, DType); 10] = [
    ("float", DType::Float32),
    ("double", DType::Float64),
    ("half", DType::Float16),
    ("__nv_bfloat16", DType::Bfloat16),
    ("__nv_fp8_e4m3", DType::Float8E4m3),
    ("bool", DType::Bool),
    ("unsigned  char", DType::Uint8),
    ("std::int16_t", DType::Int16),
    ("uint32_t", DType::Uint32),
    ("long long int", DType::Int64),
];
const FORMS: [(&str, Role); 8] = [
    ("TYPE NAME", Role::Scalar),
    ("const TYPE NAME /* a, (b */", Role::Scalar),
    ("const TYPE* NAME", Role::Input),
    ("TYPE const *__restrict__ NAME", Role::Input),
    ("\n\tconst TYPE NAME[]", Role::Input),
    ("TYPE*NAME", Role::Output),
    ("TYPE * const NAME // const é)\n", Role::Output),
    ("volatile TYPE* NAME", Role::Output),
];

/// Valid text with a few pieces cut out or put in, which gets further into a parser than noise does.
fn damaged(valid: &'static [&'static str]) -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        "[-+*/%<>=!&|?:,;()\\[\\]'\"\\\\ \n0-9nmxé\u{A0}😀]{0,3}",
        select(&["<<<", ">>>", " if ", "/*", "//", "int", "unsigned ", "9223372036854775807"][..])
            .prop_map(String::from),
        any::<char>().prop_map(String::from),
    ];
    (select(valid), vec((any::<prop::sample::Index>(), 0..4usize, piece), 0..4)).prop_map(|(text, edits)| {
        let mut chars: Vec<char> = text.chars().collect();
        for (at, cut, piece) in edits {
            let start = at.index(chars.len() + 1);
            chars.splice(start..chars.len().min(start + cut), piece.chars());
        }
        chars.into_iter().collect()
    })
}

const PLANS: [&str; 2] = [
    "// kopt: tune T = 64, 128 if n > 1\n// kopt: let B = ceil_div(n, T)\n// kopt: require T <= 128\n\
     // kopt: pick T = 128 if n > 9\n// kopt: scratch float p[B] zeroed\n\
     // kopt: launch k<T><<<dim3(B, 2), T, 16>>>(x, p, 1.5f, n - m) cluster(1) cooperative if n > 0",
    "// kopt: tensormap t = x dims(n, m) strides(n * 4) box(8, 8) swizzle(32)\n// kopt: launch a::k<<<1, 32>>>(t, y)",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(20),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn expressions_agree_with_a_model_of_c(tree in trees(), n in scalars(), m in scalars()) {
        let text = tree.text(LOOSEST);
        prop_assert_eq!(evaluate(&text, n, m), tree.value(n, m), "{}", text);
    }

    #[test]
    fn expressions_keep_their_value_through_json(tree in trees(), n in scalars(), m in scalars()) {
        let json = serde_json::to_string(&tree.text(LOOSEST).parse::<Expr>().unwrap()).unwrap();
        let text = serde_json::from_str::<Expr>(&json).unwrap().to_string();
        prop_assert_eq!(evaluate(&text, n, m), tree.value(n, m), "{}", text);
    }

    #[test]
    fn signatures_are_read_in_any_style_and_round_trip(
        parameters in vec((select(&TYPES[..]), select(&FORMS[..]), "[a-zA-Z_]{1,5}"), 0..8),
        head in select(&["void", "extern \"C\" __global__ void", "__global__ void __launch_bounds__(256, 2)"][..]),
        tail in select(&["", ";", " { y[0] = g(1); }"][..]),
    ) {
        let (mut texts, mut operands) = (Vec::new(), Vec::new());
        let output = (TYPES[0], FORMS[5], "y".to_owned());
        for (index, ((spelling, dtype), (form, role), stem)) in parameters.into_iter().chain([output]).enumerate() {
            let name = format!("{stem}{index}");
            texts.push(form.replace("TYPE", spelling).replace("NAME", &name));
            operands.push(Operand { name, dtype, role });
        }
        let read: Signature = format!("{head} f({}){tail}", texts.join(",")).parse().unwrap();
        prop_assert_eq!(&read, &Signature { name: "f".into(), operands });
        prop_assert_eq!(read.to_string().parse::<Signature>().unwrap(), read);
    }

    #[test]
    fn a_damaged_signature_is_refused_with_a_fix_or_round_trips(
        text in damaged(&[SIGNATURE, "void g(uint32_t* int_, int64_t long_, half const x[4])"]),
    ) {
        match text.parse::<Signature>() {
            Ok(read) => prop_assert_eq!(read.to_string().parse::<Signature>().ok(), Some(read)),
            Err(error) => prop_assert!(error.to_string().contains("\nhelp: ")),
        }
    }

    #[test]
    fn a_plan_means_the_same_in_any_order(
        order in Just(vec![0, 1, 2, 3, 4, 5]).prop_shuffle(),
        threads in vec(1..1024i64, 1..5),
        least in 1..1024i64,
        n in 1..100_000i64,
    ) {
        let values: Vec<String> = threads.iter().map(i64::to_string).collect();
        let lines = [
            format!("tune T = {}", values.join(", ")),
            format!("require T >= {least}"),
            "let TILE = 2 * T".into(),
            "let BLOCKS = ceil_div(n, TILE)".into(),
            "scratch double partial[BLOCKS]".into(),
            "launch k<<<BLOCKS, T>>>(x, partial, n)".into(),
        ];
        let shuffled: Vec<String> = order.into_iter().map(|index: usize| lines[index].clone()).collect();
        let found = resolve(&shuffled, n, 0).ok().map(|plan| {
            let geometry = &plan.launches[0].geometry;
            [geometry.block[0].into(), geometry.grid[0].into(), plan.scratch[0].bytes as i64]
        });
        let blocks = |threads: i64| (n + 2 * threads - 1) / (2 * threads);
        let first = threads.into_iter().find(|threads| *threads >= least);
        prop_assert_eq!(found, first.map(|threads| [threads, blocks(threads), 8 * blocks(threads)]));
    }

    #[test]
    fn a_damaged_plan_is_refused_or_keeps_its_meaning_when_rewritten(source in damaged(&PLANS)) {
        let configuration = |source: &str| resolve_source(source, 16, 8).ok().map(|plan| plan.configuration);
        if let Some(found) = configuration(&source) {
            let plan = Plan::parse(&source, &SIGNATURE.parse().unwrap()).unwrap();
            prop_assert_eq!(configuration(&plan.standalone(&found)), Some(found.clone()));
            prop_assert_eq!(configuration(&Plan::lines_of(&source)), Some(found));
        }
    }

    #[test]
    fn any_text_is_survived(
        text in prop_oneof![any::<String>(), damaged(&["min(n, (size_t)m) ? 0x1u : -sizeof(int)", "integers(0, n)", "normal(0, 1e-3f)"])],
    ) {
        prop_assert_eq!(blank_comments(&text).len(), text.len());
        if let Ok(expr) = text.parse::<Expr>() {
            prop_assert_eq!(expr.to_string().parse::<Expr>().ok(), Some(expr));
        }
        if let Ok(fill) = Fill::try_from(text.clone()) {
            prop_assert_eq!(Fill::try_from(fill.to_string()).map(String::from).ok(), Some(fill.to_string()));
        }
        let comment = text.replace('\n', " ");
        prop_assert_eq!(evaluate(&format!("7) // {comment}"), 0, 0), Some(7));
        let _ = (text.parse::<Signature>(), resolve(&[text], 1, 1));
    }
}

#[test]
fn the_plans_that_get_damaged_start_valid() {
    for source in PLANS {
        assert_eq!(resolve_source(source, 16, 8).unwrap().launches.len(), 1);
    }
}

#[test]
fn no_depth_overflows_the_stack() {
    let shapes = [
        ("(", ")"),
        ("- ", ""),
        ("(int)", ""),
        ("min(1, ", ")"),
        ("1 ? ", " : 0"),
        ("0 ? 0 : ", ""),
        ("0 + ", ""),
    ];
    for (open, close) in shapes {
        let nest = |depth: usize| format!("{}1{}", open.repeat(depth), close.repeat(depth));
        assert_eq!(evaluate(&nest(64), 0, 0), Some(1), "{open}");
        assert!(matches!(evaluate(&nest(498), 0, 0), None | Some(1)), "{open}");
        assert!(nest(100_000).parse::<Expr>().is_err(), "{open}");
        assert!(format!("void f({})", nest(100_000)).parse::<Signature>().is_err(), "{open}");
    }
    let mut chain: Vec<String> = (1..999).map(|index| format!("let A{index} = A{} + 1", index - 1)).collect();
    chain.extend(["let A0 = 0".into(), "launch k<<<A998, 1>>>(y)".into()]);
    assert_eq!(resolve(&chain, 0, 0).unwrap().launches[0].geometry.grid[0], 998);
}
