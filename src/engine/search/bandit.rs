//! Picks the move to suggest: the one with the highest optimistic estimate of its reward.

use crate::journal::{Bottleneck, Move};

/// How many rewards the prior is worth.
const PRIOR_WEIGHT: f64 = 2.0;
/// Other runs are of other workloads, so all their rewards for a move count as no more than this many.
const EXPERIENCE_WEIGHT: f64 = 4.0;
const EXPLORATION: f64 = 0.15;
const FINDING_BONUS: f64 = 0.25;

/// Everything is for one architecture and one bottleneck.
#[derive(Default)]
pub(super) struct Evidence {
    pub this_run: Vec<(Move, f64)>,
    pub other_runs: Vec<(Move, f64)>,
    /// What the parent's findings call for, the weightiest first.
    pub remedies: Vec<Move>,
    /// Suggested to another proposer, suggested just before, or impossible here.
    pub barred: Vec<Move>,
}

pub(super) fn choose(bottleneck: Bottleneck, evidence: &Evidence) -> Move {
    let estimate = |arm: Move| {
        let tally = |rewards: &[(Move, f64)]| {
            rewards
                .iter()
                .filter(|(each, _)| *each == arm)
                .fold((0.0, 0.0), |(sum, count), (_, reward)| (sum + reward, count + 1.0))
        };
        let ((own, tries), (theirs, their_tries)) = (tally(&evidence.this_run), tally(&evidence.other_runs));
        let discount = (EXPERIENCE_WEIGHT / f64::max(their_tries, 1.0)).min(0.5);
        let rank = evidence.remedies.iter().position(|remedy| *remedy == arm);
        let prior =
            arm.prior(bottleneck) + rank.map_or(0.0, |rank| FINDING_BONUS / (1.0 + 0.2 * rank as f64));
        let weight = PRIOR_WEIGHT + tries + discount * their_tries;
        let doubt = ((2.0 + evidence.this_run.len() as f64).ln() / weight).sqrt();
        (PRIOR_WEIGHT * prior + own + discount * theirs) / weight + EXPLORATION * doubt
    };
    let open = Move::ALL.into_iter().rev().filter(|arm| !evidence.barred.contains(arm));
    open.max_by(|a, b| estimate(*a).total_cmp(&estimate(*b))).unwrap_or(Move::StartAfresh)
}

#[cfg(test)]
mod tests {
    use super::Move::*;
    use super::*;

    #[test]
    fn the_bottleneck_and_the_findings_lead_until_rewards_say_otherwise() {
        let choice = |evidence| choose(Bottleneck::Memory, &evidence);
        assert_eq!(
            [Bottleneck::Memory, Bottleneck::Arithmetic, Bottleneck::Latency]
                .map(|each| choose(each, &Evidence::default())),
            [Vectorize, Tile, FuseOrSplit]
        );
        assert_eq!(choice(Evidence { remedies: vec![Reshape], ..Evidence::default() }), Reshape);
        assert_eq!(choice(Evidence { barred: vec![Vectorize], ..Evidence::default() }), Coalesce);
        assert_eq!(choice(Evidence { this_run: vec![(Vectorize, 0.0)], ..Evidence::default() }), Coalesce);
        assert_eq!(
            choice(Evidence { other_runs: vec![(Pipeline, 0.9); 50], ..Evidence::default() }),
            Pipeline
        );
        let outweighed = Evidence {
            other_runs: vec![(Pipeline, 0.9); 50],
            this_run: vec![(Pipeline, 0.0); 4],
            ..Evidence::default()
        };
        assert_eq!(choice(outweighed), Vectorize);
    }

    #[test]
    fn with_no_gains_memory_moves_come_first_and_every_move_gets_its_turn() {
        let mut evidence = Evidence::default();
        for _ in 0..80 {
            evidence.this_run.push((choose(Bottleneck::Memory, &evidence), 0.0));
        }
        assert_eq!(evidence.this_run[..4], [Vectorize, Coalesce, Tile, Stage].map(|each| (each, 0.0)));
        assert!(Move::ALL.iter().all(|each| evidence.this_run.contains(&(*each, 0.0))));
    }
}
