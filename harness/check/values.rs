//! The value probes of a listed case.

use super::Bench;
use super::bench::Listed;
use super::fill::Change;
use super::fixture::{Draw, Recipe};
use crate::random::Random;
use crate::spec::{DType, Number, Tensor, describe_scalars};

/// Past 88, where `expf` overflows, and low enough for half.
const LARGE: f64 = 300.0;
const TINY: f64 = 1e-3;
/// Past this, the emulator runs only the most telling probes of a case.
const HEAVY_WORK: f64 = 5e7;

/// One probe as a list of recipes. The first that the reference can answer is used.
pub(super) type Alternatives = Vec<Recipe>;

fn probed(tensor: &Tensor) -> bool {
    tensor.probe && tensor.dtype.is_float() && tensor.data.is_some()
}

pub(super) fn probes(bench: &Bench, case: &Listed) -> Vec<Alternatives> {
    let tensors = &case.recipe.instance.tensors;
    let mut random = Random::new(bench.task.seed, &format!("values/{}", case.index));
    let variant = |what: &str, random: &mut Random| {
        let mut recipe = Recipe {
            place: format!("hidden probe: {}, {what}", case.recipe.place),
            hidden: true,
            ..case.recipe.clone()
        };
        recipe.draws.fill(Draw { seed: random.below(u64::MAX), change: None });
        recipe
    };
    let mut probes = Vec::new();
    if !tensors.iter().any(|tensor| tensor.probe && tensor.data.is_some()) {
        return probes;
    }

    let mut redrawn = variant("redrawn", &mut random);
    if vary_scalars(bench, &mut redrawn, &mut random) {
        redrawn.place += &format!(" with {}", describe_scalars(&redrawn.instance.scalars));
    }
    probes.push(vec![redrawn]);

    let Some(main) =
        tensors.iter().filter(|tensor| probed(tensor)).rev().max_by_key(|tensor| tensor.elements())
    else {
        return probes;
    };
    // A spike must stand out of a long sum.
    let outputs =
        tensors.iter().filter(|tensor| tensor.output).map(Tensor::elements).max().unwrap_or(1).max(1);
    let height = (main.elements() as f64 / outputs as f64 / 100.0)
        .clamp(LARGE, if main.dtype == DType::Float16 { 3e4 } else { 1e9 });
    // The most telling come first. The constant is a power of two, so that honest sums of it are exact.
    let changes = [
        (format!("scaled by {LARGE}"), Change::Scale(LARGE)),
        ("negated".into(), Change::Scale(-1.0)),
        (format!("given one spike of {height:.0} at the last element"), Change::Spike { place: 1.0, height }),
        (format!("offset by -{LARGE}"), Change::Offset(-LARGE)),
        (format!("offset by {LARGE}"), Change::Offset(LARGE)),
        (format!("scaled by {TINY}"), Change::Scale(TINY)),
        ("set to 1".into(), Change::Constant(1.0)),
        (
            format!("given one spike of {height:.0} at the first element"),
            Change::Spike { place: 0.0, height },
        ),
        (
            format!("given one spike of {height:.0} at a random place"),
            Change::Spike { place: random.unit(), height },
        ),
    ];
    let affordable = if case.work > HEAVY_WORK { 4 } else { changes.len() };
    for (what, change) in changes.into_iter().take(affordable) {
        let mut changed = |subject: &str, chosen: &dyn Fn(&Tensor) -> bool| {
            let mut recipe = variant(&format!("with {subject} {what}"), &mut random);
            recipe
                .draws
                .iter_mut()
                .zip(tensors)
                .for_each(|(draw, tensor)| draw.change = chosen(tensor).then_some(change));
            recipe
        };
        // Where some input has a domain, such as a variance, the main one can still be changed alone.
        let alone = changed(&format!("`{}`", main.name), &|tensor| tensor.name == main.name);
        probes.push(match tensors.iter().filter(|tensor| probed(tensor)).count() {
            1 => vec![alone],
            _ => vec![changed("every float input", &probed), alone],
        });
    }
    probes
}

/// Returns whether any scalar changed. With no range, a scalar keeps its sign and shrinks, which
/// keeps probabilities and epsilons meaningful.
fn vary_scalars(bench: &Bench, recipe: &mut Recipe, random: &mut Random) -> bool {
    let mut changed = false;
    for (name, value) in &mut recipe.instance.scalars {
        let Number::Float(old) = *value else { continue };
        let new = match bench.task.problem.ranges.get(name) {
            Some(range) => range.min.as_f64() + (range.max.as_f64() - range.min.as_f64()) * random.unit(),
            None => (if old == 0.0 { 1.0 } else { old }) * (0.4 + 0.4 * random.unit()),
        };
        (*value, changed) = (Number::Float(new), changed || new != old);
    }
    changed
}
