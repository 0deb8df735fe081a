//! Tests a workload's `constraints`, and moves scalars that break one onto its edge.

use anyhow::{Result, anyhow};

use super::instance::integer;
use super::{Expr, Number, Problem, Range, Scalars};

/// Mending one constraint can break another.
const ROUNDS: usize = 8;
/// How far to walk, for a constraint that holds here and there, such as `heads % groups == 0`.
const STEPS: i64 = 256;

fn holds(constraint: &Expr, scalars: &Scalars) -> Result<bool> {
    Ok(constraint.eval(&|name| integer(scalars, name))? != 0)
}

impl Problem {
    pub(super) fn broken_constraint(&self, scalars: &Scalars) -> Result<Option<&Expr>> {
        for constraint in &self.constraints {
            if !holds(constraint, scalars).map_err(|cause| anyhow!("constraints: {cause}"))? {
                return Ok(Some(constraint));
            }
        }
        Ok(None)
    }

    /// Moves scalars other than `kept`, within their ranges and no further than it takes. It may not succeed.
    pub(crate) fn constrain(&self, scalars: &mut Scalars, kept: Option<&str>) {
        for _ in 0..ROUNDS {
            let Ok(Some(constraint)) = self.broken_constraint(scalars) else { return };
            let moves = self.moves(constraint, scalars).into_iter().filter(|each| Some(each.name) != kept);
            // Shrinking comes first, so that a shape stays affordable.
            let best = moves.min_by_key(|each| (each.to > each.from, each.to.abs_diff(each.from)));
            let Some(Move { name, to, .. }) = best else { return };
            scalars[name] = Number::Int(to.into());
        }
    }

    /// The ways in which one scalar can mend a broken constraint, or else a part of it.
    fn moves<'a>(&'a self, constraint: &Expr, scalars: &Scalars) -> Vec<Move<'a>> {
        if let Some(parts) = constraint.operands_of("&&").or_else(|| constraint.operands_of("||")) {
            let broken = parts.iter().filter(|part| !holds(part, scalars).unwrap_or(false));
            return broken.flat_map(|part| self.moves(part, scalars)).collect();
        }
        let names = constraint.names();
        let ranges = self.ranges.iter().filter(|(name, _)| names.contains(&name.as_str()));
        let each = |(name, range): (&'a String, &Range)| {
            let from = scalars.get(name)?.as_i64()?;
            let axis = Axis { scalars, name, range, from };
            Some([-1, 1].map(|sign| axis.nearest(constraint, sign).map(|to| Move { name, from, to })))
        };
        ranges.filter_map(each).flatten().flatten().collect()
    }
}

struct Move<'a> {
    name: &'a str,
    from: i64,
    to: i64,
}

/// One scalar, while the others stay as they are.
struct Axis<'a> {
    scalars: &'a Scalars,
    name: &'a str,
    range: &'a Range,
    from: i64,
}

impl Axis<'_> {
    fn holds_at(&self, test: &Expr, value: i64) -> bool {
        let lookup = |name: &str| if name == self.name { Ok(value) } else { integer(self.scalars, name) };
        test.eval(&lookup).is_ok_and(|result| result != 0)
    }

    /// The nearest value found where the constraint holds, below or above as `sign` says.
    fn nearest(&self, constraint: &Expr, sign: i64) -> Option<i64> {
        // An equation holds at neither end of the range, but one of these does.
        let bounds =
            constraint.operands_of("==").map(|sides| ["<=", ">="].map(|is| Expr::apply(is, sides.clone())));
        let edges = bounds.iter().flatten().chain([constraint]).filter_map(|test| self.edge(test, sign));
        let round = (1..62).map(|bits| ((self.from >> bits) + i64::from(sign > 0)).saturating_mul(1 << bits));
        let steps = (1..=STEPS)
            .map(|count| self.from.saturating_add((sign * count).saturating_mul(self.range.step())));
        let values = edges.chain(round).chain(steps).map(|value| self.range.snap(value));
        values.filter(|value| self.holds_at(constraint, *value)).min_by_key(|value| value.abs_diff(self.from))
    }

    /// Bisects towards an end of the range, if the test holds at that end.
    fn edge(&self, test: &Expr, sign: i64) -> Option<i64> {
        let (mut bad, mut good) = (self.from, self.range.snap(sign * i64::MAX));
        self.holds_at(test, good).then_some(())?;
        loop {
            match self.range.snap(bad.midpoint(good)) {
                middle if middle == bad || middle == good => return Some(good),
                middle if self.holds_at(test, middle) => good = middle,
                middle => bad = middle,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_shape_moves_to_the_nearest_that_is_allowed() {
        for (constraint, kept, before, after) in [
            ("k <= n", None, [50, 16], [16, 16]),
            ("k <= n", Some("k"), [50, 16], [50, 56]),
            ("k <= n", None, [3, 16], [3, 16]),
            ("k == 3 * n", Some("n"), [5, 2000], [6000, 2000]),
            ("k + 1 == n * n", None, [9000, 48], [2303, 48]),
            ("n % k == 0", Some("n"), [12, 56], [8, 56]),
            ("k % 100 == 0", None, [777, 8], [700, 8]),
            ("(k & (k - 1)) == 0", None, [5000, 8], [4096, 8]),
            ("k >= 4000 && k <= 5000 && n == 64", None, [7, 8], [4000, 64]),
            ("k == 64 || k == 1000 || k == 9000", None, [5000, 8], [1000, 8]),
            ("k == n * n", Some("n"), [5, 2000], [5, 2000]),
        ] {
            let problem: Problem = serde_json::from_value(serde_json::json!({
                "signature": "void f(float* y, int k, int n)", "tensors": {}, "cases": [], "constraints": [constraint],
                "ranges": {"k": {"min": 1, "max": 9999}, "n": {"min": 8, "max": 9999, "multiple_of": 8}},
            }))
            .unwrap();
            let mut scalars = ["k".into(), "n".into()].into_iter().zip(before.map(Number::Int)).collect();
            problem.constrain(&mut scalars, kept);
            assert_eq!([0, 1].map(|at| scalars[at].as_i64().unwrap()), after, "{constraint}");
        }
    }
}
