//! Whatever kopt offers on a card compiles for it. Each architecture is tried with each NVRTC that knows it.

use std::collections::HashSet;
use std::fs::read_to_string;

use indexmap::IndexSet;
use kopt_harness::lang::cuda::{Fit, Nvrtc, Toolkit, fold_header};
use kopt_harness::lang::{Image, Source, Unit};
use kopt_harness::spec::{ComputeCapability, DeviceInfo, Plan, words};
use rayon::prelude::*;
use regex_lite::Regex;

use crate::common::{Sandbox, built_in_kernels, files_under};
use crate::library::problem;

/// One of each kind. The building blocks are also tried on the variants of Blackwell.
const CARDS: [u32; 8] = [70, 75, 80, 86, 89, 90, 100, 120];
const VARIANTS: [u32; 3] = [103, 110, 121];
/// The compiler drops a launch bound of more threads than the card's SM holds.
const HARMLESS: &str = ".minnctapersm will be ignored";

fn nvrtc() -> Nvrtc {
    Nvrtc::open(&Toolkit::find(None).unwrap()).unwrap()
}

/// To save time, Ampere is left to CUDA 13.
fn known(cards: &[u32]) -> Vec<u32> {
    let skipped: &[u32] = if Toolkit::find(None).unwrap().version.0 == 12 { &[80, 86] } else { &[] };
    let is_wanted = |number: &u32| cards.contains(number) && !skipped.contains(number);
    nvrtc().architectures().into_iter().filter(is_wanted).collect()
}

fn compile(source: String, kernels: Vec<String>, card: u32, what: &str) -> Image {
    let unit = Unit { source: Source::cuda(source), kernels, max_registers: None, entries: Vec::new() };
    let image = nvrtc().compile(&unit, ComputeCapability::from_number(card));
    image.unwrap_or_else(|fault| panic!("{what} for sm_{card}: {fault:?}"))
}

#[test]
#[ignore = "needs NVRTC"]
fn kopt_knows_which_cards_each_release_compiles_for() {
    let (release, real) = (Toolkit::find(None).unwrap().version, nvrtc().architectures());
    for number in real.iter().copied().chain(CARDS).chain(VARIANTS).chain([88, 101]) {
        let fit = Fit { card: ComputeCapability::from_number(number), driver: None };
        assert_eq!(fit.compilers().contains(&release), real.contains(&number), "sm_{number}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles_cleanly_for_each_card_that_its_plan_takes() {
    let built_in = built_in_kernels().into_iter().map(|(name, file)| (format!("examples/{name}"), file));
    let fixtures = ["blocks", "hopper_blocks", "products"]
        .map(|name| ("tests/fixtures/scale".into(), format!("tests/fixtures/gpu/{name}.cu").into()));
    Vec::from_iter(built_in.chain(fixtures)).par_iter().for_each(|(folder, file)| {
        let (problem, place) = (problem(folder), file.display().to_string());
        let plan = Plan::parse(&read_to_string(file).unwrap(), &problem.signature).unwrap();
        for card in known(if place.contains("hopper") { &[90] } else { &CARDS }) {
            let device = DeviceInfo::typical(ComputeCapability::from_number(card));
            let resolve = |case| plan.resolve(&problem.instance(case).unwrap().scalars, &device);
            let all = match problem.cases.iter().map(resolve).collect::<Result<Vec<_>, _>>() {
                Err(error) if format!("{error:#}").contains("`require ARCH") => continue,
                resolved => resolved.unwrap(),
            };
            let units = IndexSet::<_>::from_iter(all.into_iter().map(|resolved| {
                let kernels = Vec::from_iter(resolved.launches.into_iter().map(|launch| launch.kernel));
                // As best.cu has it for one card, and as a run has it for the others.
                let standalone = plan.standalone(&resolved.configuration);
                (if card == 89 { standalone } else { fold_header(&standalone) }, kernels)
            }));
            for (source, kernels) in units {
                let start = std::time::Instant::now();
                let log = compile(source, kernels, card, &place).log;
                println!("{:.2} s: {place} for sm_{card}", start.elapsed().as_secs_f64());
                let is_clean = log.lines().all(|line| card == 75 && line.contains(HARMLESS));
                assert!(folder.starts_with("tests") || is_clean, "{place} for sm_{card}: {log}");
            }
        }
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn references_and_plain_kernels_compile_for_the_oldest_card() {
    let names = IndexSet::<_>::from_iter(built_in_kernels().into_iter().map(|(name, _)| name));
    for name in names {
        let files = ["reference", "initial"].map(|stem| format!("examples/{name}/{stem}.cu"));
        for source in IndexSet::from(files.map(|file| read_to_string(file).unwrap())) {
            let (problem, card) = (problem(&format!("examples/{name}")), known(&CARDS)[0]);
            let plan = Plan::parse(&source, &problem.signature).unwrap();
            let device = DeviceInfo::typical(ComputeCapability::from_number(card));
            let resolved =
                plan.resolve(&problem.instance(&problem.cases[0]).unwrap().scalars, &device).unwrap();
            let kernels = resolved.launches.into_iter().map(|launch| launch.kernel).collect();
            assert_eq!(compile(plan.standalone(&resolved.configuration), kernels, card, &name).log, "");
        }
    }
}

/// What a model is told of the building blocks.
fn offer(card: u32) -> String {
    let template = read_to_string("harness/lang/cuda/prompts/blocks.md").unwrap();
    let values = minijinja::context! { card => minijinja::context! { arch => card } };
    minijinja::Environment::new().render_str(&template, values).unwrap()
}

/// Whether the offer has every name that the code takes from `kopt`.
fn is_offered(code: &str, offer: &str) -> bool {
    let (named, offered) =
        (Regex::new(r"kopt::(?:products::)?(\w+)").unwrap(), HashSet::<_>::from_iter(words(offer)));
    let lacks_bfloat16 = code.contains("mma<__nv_bfloat16>") && offer.contains("the only 16-bit type");
    !lacks_bfloat16 && named.captures_iter(code).all(|found| offered.contains(&found[1]))
}

#[test]
#[ignore = "needs NVRTC"]
fn every_building_block_that_a_card_is_offered_compiles_for_it() {
    let uses = read_to_string("tests/fixtures/gpu/offered.txt").unwrap();
    let header =
        String::from_iter(files_under("harness/lang/cuda/include".as_ref()).iter().flat_map(read_to_string));
    let defined = Regex::new(r"(?:struct|KOPT_FN [^(]*) (\w+)(?:\(| \{)").unwrap();
    let defined =
        HashSet::<_>::from_iter(defined.captures_iter(&header).map(|found| found.extract::<1>().1[0]));
    let called = Regex::new(r"`(?:\w+::)?(\w+)[<({]").unwrap();
    known(&[&CARDS[..], &VARIANTS].concat()).into_par_iter().for_each(|card| {
        let offer = offer(card);
        let kernel = |(number, line)| {
            format!(
                "__global__ void __launch_bounds__(384, 1) k{number}(unsigned* p, const __grid_constant__ CUtensorMap map) {{
                    extern __shared__ __align__(1024) char tiles[];
                    unsigned r[4] = {{*p}}; float d[4] = {{}}; int whole[4] = {{}};
                    {line}
                    p[1] = *r + *d + *whole;
                }}\n"
            )
        };
        let kernels = Vec::from_iter(uses.lines().filter(|line| is_offered(line, &offer)).enumerate().map(kernel));
        let source = format!("#include <kopt.cuh>\nusing namespace kopt::products;\n{}", kernels.concat());
        let used = HashSet::<_>::from_iter(words(&source));
        let promised = called.captures_iter(&offer).map(|found| found.extract::<1>().1[0]);
        let untried = Vec::from_iter(promised.filter(|name| defined.contains(name) && !used.contains(name)));
        assert_eq!(untried, [""; 0], "offered.txt must use these on sm_{card}");
        let names = Vec::from_iter((0..kernels.len()).map(|number| format!("k{number}")));
        let log = compile(source.clone(), names, card, "the building blocks").log;
        assert_eq!(log, "", "sm_{card}");
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn the_guides_snippets_compile_from_turing_on() {
    let (mut portable, mut hopper) = (Vec::new(), Vec::new());
    for file in files_under("harness/lang/cuda/guide".as_ref()) {
        for part in read_to_string(&file).unwrap().split("```cuda\n").skip(1) {
            let snippet = part.split("```").next().unwrap().replace("template <int STAGES> ", "");
            if file.ends_with("hopper.md") { &mut hopper } else { &mut portable }.push(snippet);
        }
    }
    assert!(portable.len() >= 15 && !hopper.is_empty());
    // Unless it is kept, a function that nothing calls never reaches the assembler.
    let kept = "__device__ void step16(const char*, const char*, int, float (&)[2][4]);
        __global__ void k(const char* p, float (*d)[2][4]) { step16(p, p, 0, *d); }";
    known(&CARDS[1..]).into_par_iter().for_each(|card| {
        let snippets = portable.concat() + &if card == 90 { hopper.concat() } else { String::new() };
        let source = format!("#include <kopt.cuh>\nconstexpr int STAGES = 2;\n{snippets}{kept}");
        assert_eq!(compile(source, vec!["k".into()], card, "the guide").log, "", "sm_{card}");
    });
}

#[test]
#[ignore = "needs NVRTC"]
fn kopts_own_kernels_compile_for_every_architecture() {
    let (ceilings, own) =
        (kopt_harness::measure::Ceilings::unit(), include_str!("../../harness/device/cuda/own_kernels.cu"));
    for card in known(&CARDS) {
        let names = ["sweep", "first_difference", "poison_shared"].map(String::from);
        let mut kernels = compile(own.into(), names.into(), card, "kopt's own kernels").kernels;
        kernels.extend(
            compile(ceilings.source.text.clone(), ceilings.kernels.clone(), card, "ceilings").kernels,
        );
        assert!(kernels.iter().all(|kernel| kernel.resources.unwrap().spill_store_bytes == 0), "sm_{card}");
        let half = kernels.iter().find(|kernel| kernel.name == "tensor<HALF>").unwrap();
        assert_eq!(half.resources.unwrap().code.unwrap().tensor_instructions > 0, card >= 75, "sm_{card}");
    }
}

#[test]
fn the_list_says_from_which_card_on_a_workload_has_a_fast_kernel() {
    let listed = Sandbox::new().kopt("workloads --json").exits(0).json();
    for (name, oldest) in
        [("softmax", "sm_70"), ("sgemm", "sm_70"), ("conv", "sm_75"), ("attention", "sm_80")]
    {
        let entry = listed.as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap();
        assert_eq!(entry["oldest_architecture"], oldest, "{name}");
    }
}
