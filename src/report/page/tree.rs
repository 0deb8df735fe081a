//! Lays out candidates by their parents, so that even a very long run nests only a few levels deep.
//!
//! A line of descent is one flat branch. The trunk leads to the best. Any other branch follows the child with
//! the most descendants, so each further level holds at most half of the one above.

#[derive(Debug, PartialEq)]
pub(super) struct Node {
    pub candidate: usize,
    pub branches: Vec<Vec<Node>>,
}

pub(super) struct Tree {
    children: Vec<Vec<usize>>,
    roots: Vec<usize>,
    /// With the candidate itself.
    pub descendants: Vec<usize>,
    /// Whether it is the best, or an ancestor of it.
    pub on_trunk: Vec<bool>,
}

impl Tree {
    /// A parent comes before its children, as the journal ensures.
    pub(super) fn new(parents: &[Option<usize>], best: Option<usize>) -> Self {
        let count = parents.len();
        let (mut children, mut roots) = (vec![Vec::new(); count], Vec::new());
        for (child, parent) in parents.iter().enumerate() {
            parent.map_or(&mut roots, |parent| &mut children[parent]).push(child);
        }
        let (mut descendants, mut on_trunk) = (vec![1; count], vec![false; count]);
        for (child, parent) in parents.iter().enumerate().rev() {
            on_trunk[child] |= Some(child) == best;
            if let Some(parent) = *parent {
                descendants[parent] += descendants[child];
                on_trunk[parent] |= on_trunk[child];
            }
        }
        Self { children, roots, descendants, on_trunk }
    }

    pub(super) fn branches(&self) -> Vec<Vec<Node>> {
        self.roots.iter().map(|root| self.branch(*root)).collect()
    }

    fn branch(&self, first: usize) -> Vec<Node> {
        let node = |candidate: usize| {
            let heir = self.heir(candidate);
            let others = self.children[candidate].iter().filter(|child| Some(**child) != heir);
            Node { candidate, branches: others.map(|child| self.branch(*child)).collect() }
        };
        std::iter::successors(Some(first), |candidate| self.heir(*candidate)).map(node).collect()
    }

    fn heir(&self, parent: usize) -> Option<usize> {
        let mut children = self.children[parent].iter().copied();
        match self.on_trunk[parent] {
            true => children.find(|child| self.on_trunk[*child]),
            false => children.max_by_key(|child| self.descendants[*child]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sketch(branches: &[Vec<Node>]) -> String {
        let node = |node: &Node| format!("{}{}", node.candidate, sketch(&node.branches));
        branches
            .iter()
            .map(|branch| format!("({})", Vec::from_iter(branch.iter().map(node)).join(" ")))
            .collect()
    }

    #[test]
    fn the_trunk_ends_at_the_best_and_other_lines_stay_flat() {
        let parents = [None, Some(0), Some(1), Some(2), Some(0), Some(4), Some(1), None];
        assert_eq!(sketch(&Tree::new(&parents, Some(4)).branches()), "(0(1(6) 2 3) 4(5))(7)");
    }

    #[test]
    fn a_long_chain_does_not_nest() {
        let parents = Vec::from_iter((0..100_000usize).map(|at| at.checked_sub(1)));
        assert_eq!(Tree::new(&parents, None).branches()[0].len(), 100_000);
    }
}
