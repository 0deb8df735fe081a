use std::collections::VecDeque;

use super::*;

/// Every combination of `parameters` values from 0 to 3.
fn grid(parameters: u32) -> Vec<Vec<i64>> {
    (0..4i64.pow(parameters)).map(|i| (0..parameters).map(|p| i / 4i64.pow(p) % 4).collect()).collect()
}

fn timed(millis: f64) -> Observation {
    Observation { millis: Some(millis), ..Observation::default() }
}

/// Its optimum is 1, at (2, 1, 3, 0, 2).
fn bowl(point: &[i64]) -> Observation {
    timed(1.0 + 0.1 * point.iter().zip([2, 1, 3, 0, 2]).map(|(a, b)| (a - b).pow(2)).sum::<i64>() as f64)
}

/// The first `budget` proposals, with up to `outstanding` of them unanswered at a time.
fn search(
    points: &[Vec<i64>],
    seed: u64,
    budget: usize,
    outstanding: usize,
    landscape: impl Fn(&[i64]) -> Observation,
) -> Vec<usize> {
    let mut strategy = Strategy::new(points, seed);
    let (mut tried, mut queue) = (Vec::new(), VecDeque::new());
    while tried.len() < budget
        && let Some(point) = strategy.propose()
    {
        tried.push(point);
        queue.push_back(point);
        if queue.len() == outstanding
            && let Some(point) = queue.pop_front()
        {
            strategy.observe(point, landscape(&points[point]));
        }
    }
    tried
}

#[test]
fn a_sweep_starts_at_the_default_and_takes_each_point_once() {
    let nonsense = |point: &[i64]| Observation {
        millis: Some([f64::NAN, -1.0, 1e-300, 1e300][point[0] as usize]),
        registers: u32::MAX,
        spill_bytes: u32::MAX,
        occupancy: [f64::NAN, f64::INFINITY, -1.0, 0.5][point[1] as usize],
    };
    let landscapes: [fn(&[i64]) -> Observation; 4] =
        [bowl, |_| timed(1.0), |_| Observation::default(), nonsense];
    for (landscape, outstanding) in landscapes.into_iter().flat_map(|l| [(l, 1), (l, 32)]) {
        let mut tried = search(&grid(3), 1, usize::MAX, outstanding, landscape);
        assert_eq!(tried[0], 0);
        tried.sort_unstable();
        assert_eq!(tried, Vec::from_iter(0..64));
    }
}

#[test]
fn degenerate_spaces_are_swept() {
    for size in [0, 1, 20] {
        assert_eq!(search(&vec![vec![]; size], 1, usize::MAX, 1, bowl).len(), size);
    }
}

#[test]
fn points_observed_from_elsewhere_are_not_proposed() {
    let points = grid(4);
    let mut strategy = Strategy::new(&points, 1);
    for point in (0..256).step_by(8) {
        strategy.observe(point, bowl(&points[point]));
    }
    strategy.observe(256, timed(1.0));
    let mut proposed: Vec<usize> = std::iter::from_fn(|| strategy.propose()).collect();
    proposed.sort_unstable();
    assert_eq!(proposed, Vec::from_iter((0..256).filter(|point| point % 8 != 0)));
}

#[test]
fn the_seed_decides_the_order() {
    let order = |seed| search(&grid(4), seed, 30, 4, bowl);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn it_finds_an_optimum_in_a_small_part_of_the_space() {
    for (parameters, budget, outstanding) in [(5, 50, 1), (5, 80, 16), (7, 80, 1)] {
        let points = grid(parameters);
        let tried = search(&points, 1, budget, outstanding, bowl);
        assert!(tried.iter().any(|&point| bowl(&points[point]) == timed(1.0)), "{parameters}, {outstanding}");
    }
}

#[test]
fn it_leaves_a_failing_region() {
    let points = grid(5);
    let fails = |point: &[i64]| point[3] + point[4] > 2;
    let tried = search(&points, 1, 100, 1, |p| if fails(p) { Observation::default() } else { bowl(p) });
    let failures = tried[40..].iter().filter(|&&point| fails(&points[point])).count();
    assert!(failures < 15, "{failures} of 60 failed, where chance gives 37");
}
