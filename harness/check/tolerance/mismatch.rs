//! Puts a wrong output into words: where, how much, and in what pattern.

use crate::spec::coordinates;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Element {
    pub(crate) index: usize,
    pub(crate) got: f64,
    pub(crate) want: f64,
    pub(crate) allowed: f64,
}

impl Element {
    /// The error in units of the tolerance. Infinite where either value is not finite.
    fn excess(&self) -> f64 {
        let ratio = (self.got - self.want).abs() / self.allowed.max(1e-280);
        if ratio.is_nan() { f64::INFINITY } else { ratio }
    }
}

pub(super) struct Mismatch<'a> {
    shape: &'a [usize],
    /// The first and the worst.
    examples: Option<(Element, Element)>,
    count: usize,
    unwritten: usize,
    not_finite: usize,
    zero: usize,
    /// The least and greatest wrong coordinate along each dimension.
    spans: Vec<(usize, usize)>,
}

pub(in crate::check) fn short(value: f64, decimals: usize) -> String {
    match value.abs() {
        size if size.fract() == 0.0 && size < 1e15 => format!("{value}"),
        size if (1e-3..1e7).contains(&size) => {
            format!("{value:.*}", (decimals as i32 - size.log10().floor() as i32).max(0) as usize)
        }
        _ => format!("{value:.decimals$e}"),
    }
}

impl<'a> Mismatch<'a> {
    pub(crate) fn new(shape: &'a [usize]) -> Self {
        let spans = vec![(usize::MAX, 0); shape.len()];
        Self { shape, examples: None, count: 0, unwritten: 0, not_finite: 0, zero: 0, spans }
    }

    /// Elements must come in order.
    pub(crate) fn add(&mut self, element: Element, unwritten: bool) {
        self.note(element);
        self.count += 1;
        self.unwritten += usize::from(unwritten);
        self.not_finite += usize::from(!unwritten && !element.got.is_finite());
        self.zero += usize::from(element.got == 0.0);
        let mut index = element.index;
        for ((least, greatest), extent) in self.spans.iter_mut().zip(self.shape).rev() {
            (*least, *greatest, index) =
                ((*least).min(index % extent), (*greatest).max(index % extent), index / extent);
        }
    }

    fn note(&mut self, element: Element) {
        let (_, worst) = self.examples.get_or_insert((element, element));
        if element.excess() > worst.excess() {
            *worst = element;
        }
    }

    /// Adds what was found in a later part of the tensor.
    pub(crate) fn merge(&mut self, later: &Self) {
        later.examples.into_iter().flat_map(<[Element; 2]>::from).for_each(|element| self.note(element));
        self.count += later.count;
        self.unwritten += later.unwritten;
        self.not_finite += later.not_finite;
        self.zero += later.zero;
        for (span, other) in self.spans.iter_mut().zip(&later.spans) {
            *span = (span.0.min(other.0), span.1.max(other.1));
        }
    }

    pub(crate) fn describe(&self, name: &str) -> String {
        let total: usize = self.shape.iter().product();
        let mut text = format!("{} of {total} elements of `{name}` are wrong.", self.count);
        let Some((first, worst)) = self.examples else { return text };
        let example = |label: &str, Element { index, got, want, allowed }: Element| {
            let place = coordinates(self.shape, index);
            // float64 values can differ past the digits that are enough for every other type.
            let decimals = if short(got, 6) == short(want, 6) { 15 } else { 6 };
            let (got, want) = (short(got, decimals), short(want, decimals));
            format!(" {label}: {name}{place} is {got}, wanted {want} ± {allowed:.1e}.")
        };
        text += &example("First", first);
        text += &example("Worst", worst);
        for pattern in self.places().into_iter().chain(self.causes(worst)) {
            text += &format!(" {pattern}.");
        }
        text
    }

    fn places(&self) -> Vec<String> {
        let rank = self.shape.len();
        let confined = self
            .spans
            .iter()
            .zip(self.shape)
            .enumerate()
            .filter(|(_, ((least, greatest), extent))| greatest - least + 1 < **extent);
        let place = |(axis, (&(least, greatest), &extent)): (usize, (&(usize, usize), &usize))| {
            let unit = match (rank, rank - axis) {
                (1, _) => "elements".to_string(),
                (_, 1) => "columns".to_string(),
                (_, 2) => "rows".to_string(),
                _ => format!("indices of dimension {axis}"),
            };
            let width = greatest - least + 1;
            match (least, extent - 1 - greatest) {
                (_, 0) if 2 * width <= extent || self.count >= width => {
                    Some(format!("All are in the last {width} of {extent} {unit}"))
                }
                (0, _) if 2 * width <= extent => {
                    Some(format!("All are in the first {width} of {extent} {unit}"))
                }
                _ if 2 * width <= extent && self.count > 1 => {
                    Some(format!("All are in {unit} {least} to {greatest} of {extent}"))
                }
                _ => None,
            }
        };
        confined.filter_map(place).collect()
    }

    fn causes(&self, worst: Element) -> Vec<String> {
        let share = |count: usize| if count == self.count { "All".to_string() } else { count.to_string() };
        let mut causes = Vec::new();
        if self.unwritten > 0 {
            causes.push(format!(
                "{} were never written, or were computed from memory that was not",
                share(self.unwritten)
            ));
        }
        if self.not_finite > 0 {
            causes.push(format!(
                "{} are NaN or infinite: look for overflow, and for reads of outputs, scratch or shared memory that nothing wrote",
                share(self.not_finite)
            ));
        }
        if self.zero == self.count {
            causes.push("All are zero".into());
        }
        if worst.allowed > 0.0 && worst.excess() < 50.0 {
            causes.push(format!(
                "The worst is only {:.1} times the tolerance, which suggests lost precision",
                worst.excess()
            ));
        }
        causes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(shape: &[usize], wrong: impl Iterator<Item = usize>, unwritten: bool) -> String {
        let mut all = Mismatch::new(shape);
        for index in wrong {
            let mut one = Mismatch::new(shape);
            one.add(Element { index, got: 2.5 + index as f64, want: 1.5, allowed: 1e-4 }, unwritten);
            all.merge(&one);
        }
        all.describe("y")
    }

    #[test]
    fn names_the_first_the_worst_and_the_last_columns() {
        assert_eq!(
            describe(&[3, 10], (0..30).filter(|index| index % 10 >= 8), false),
            "6 of 30 elements of `y` are wrong. First: y[0, 8] is 10.50000, wanted 1.500000 ± 1.0e-4. \
             Worst: y[2, 9] is 31.50000, wanted 1.500000 ± 1.0e-4. All are in the last 2 of 10 columns."
        );
    }

    #[test]
    fn names_unwritten_last_rows() {
        let text = describe(&[4, 10], 30..40, true);
        assert!(text.contains("All are in the last 1 of 4 rows. All were never written"), "{text}");
    }

    #[test]
    fn causes_are_counted_over_every_piece() {
        let mut all = Mismatch::new(&[4]);
        for (index, got) in [f64::NAN, 3.0, f64::INFINITY].into_iter().enumerate() {
            let mut piece = Mismatch::new(&[4]);
            piece.add(Element { index, got, want: 1.0, allowed: 1e-4 }, false);
            all.merge(&piece);
        }
        assert!(all.describe("y").contains(" 2 are NaN or infinite"), "{}", all.describe("y"));
    }
}
