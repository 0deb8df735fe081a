//! Configurations as coordinates that a model can compare.

/// Each value is replaced by its rank among its parameter's values, scaled to run from 0 to 1, so that
/// 32, 64, 128 are as evenly spaced as 1, 2, 3. Parameters that never vary are left out.
pub(super) struct Space(Vec<Vec<f64>>);

impl Space {
    pub(super) fn new(points: &[Vec<i64>]) -> Self {
        let mut coordinates = vec![Vec::new(); points.len()];
        for parameter in 0..points.iter().map(Vec::len).min().unwrap_or(0) {
            let mut values: Vec<i64> = points.iter().map(|point| point[parameter]).collect();
            values.sort_unstable();
            values.dedup();
            if values.len() < 2 {
                continue;
            }
            for (point, row) in points.iter().zip(&mut coordinates) {
                let rank = values.partition_point(|&value| value < point[parameter]);
                row.push(rank as f64 / (values.len() - 1) as f64);
            }
        }
        Self(coordinates)
    }

    pub(super) fn coordinates(&self, point: usize) -> &[f64] {
        &self.0[point]
    }

    /// In how many parameters two points differ.
    pub(super) fn differences(&self, a: usize, b: usize) -> usize {
        self.0[a].iter().zip(&self.0[b]).filter(|(a, b)| a != b).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_become_ranks_and_constants_vanish() {
        let space = Space::new(&[vec![64, 7, 1], vec![32, 7, 1], vec![1024, 7, -1]]);
        assert_eq!(space.0, [[0.5, 1.0], [0.0, 1.0], [1.0, 0.0]]);
        assert_eq!([space.differences(0, 1), space.differences(0, 2)], [1, 2]);
    }
}
