//! A plot of lines and dots. Places are percentages, so it fits any width while its text keeps its size.
//!
//! plotters' SVG has fixed pixels and colours, and no classes or tooltips, so it could follow neither a phone's width
//! nor the reader's colour scheme, which `tests/browser` requires.

use serde_json::{Value, json};

type Point = (f64, f64);

/// A `class` names a style in `figures.css`.
pub(super) struct Chart {
    pub x: Axis,
    pub y: Axis,
    lines: Vec<Value>,
    dots: Vec<Value>,
    levels: Vec<Value>,
}

fn figure(percent: f64) -> String {
    format!("{percent:.2}")
}

impl Chart {
    pub(super) fn new(x: Axis, y: Axis) -> Self {
        Self { x, y, lines: Vec::new(), dots: Vec::new(), levels: Vec::new() }
    }

    fn place(&self, (x, y): Point) -> Option<[String; 2]> {
        Some([self.x.percent(x)?, 100.0 - self.y.percent(y)?].map(figure))
    }

    pub(super) fn line(&mut self, class: &str, points: impl IntoIterator<Item = Point>) {
        let points =
            Vec::from_iter(points.into_iter().filter_map(|point| Some(self.place(point)?.join(","))));
        self.lines.push(json!({"class": class, "points": points.join(" ")}));
    }

    pub(super) fn dot(&mut self, class: &str, point: Point, title: String) {
        self.dots
            .extend(self.place(point).map(|[x, y]| json!({"class": class, "x": x, "y": y, "title": title})));
    }

    /// A level line from `from` to the right edge, with its name there.
    pub(super) fn level(&mut self, class: &str, from: Point, label: String) {
        self.line(class, [from, (self.x.ends()[1], from.1)]);
        self.levels.extend(self.place(from).map(|[_, y]| json!({"y": y, "label": label})));
    }

    pub(super) fn finish(self, x_title: &str, y_title: &str) -> Value {
        let ticks = |axis: &Axis, turn: fn(f64) -> f64| {
            let tick = |(value, label): &(f64, String)| {
                Some(json!({"at": figure(turn(axis.percent(*value)?)), "label": label}))
            };
            Vec::from_iter(axis.ticks.iter().filter_map(tick))
        };
        json!({
            "x_title": x_title,
            "y_title": y_title,
            "x_ticks": ticks(&self.x, |at| at),
            "y_ticks": ticks(&self.y, |at| 100.0 - at),
            "lines": self.lines,
            "dots": self.dots,
            "levels": self.levels,
        })
    }
}

/// Few enough for the labels to fit across a phone.
const MAX_STEPS: f64 = 5.0;
/// What fits under the smallest plot.
const NAMED_CHARS: usize = 15;

/// Maps values to places along a chart's side, and picks round values to mark.
pub(super) struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let finite = values.into_iter().filter(|value| value.abs() < 1e100);
    finite.map(|value| (value, value)).reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
}

/// `0.25`, `40`, `2k`, `1.5M`
fn short(value: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|(unit, _)| value >= *unit).unwrap_or((1.0, ""));
    format!("{}{suffix}", (value / unit * 1e6).round() / 1e6)
}

impl Axis {
    /// Covers the values, in steps of 1, 2 or 5 times a power of ten and of at least `least_step`.
    pub(super) fn linear(values: impl IntoIterator<Item = f64>, least_step: f64, unit: &str) -> Self {
        let (low, high) = extent(values).unwrap_or((0.0, 0.0));
        let rough = ((high - low) / MAX_STEPS).max(least_step);
        let power = 10f64.powf(rough.log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|step| step * power >= rough).unwrap_or(10.0);
        let first = (low / step + 1e-9).floor();
        let steps = ((high / step - 1e-9).ceil() - first).max(1.0);
        let ticks = (0..=steps as u32).map(|at| (first + f64::from(at)) * step);
        let ticks = ticks.map(|value| (value, format!("{}{unit}", short(value)))).collect();
        Self { low: first * step, high: (first + steps) * step, logarithmic: false, ticks }
    }

    /// Covers the positive values, from one power of ten to another.
    pub(super) fn logarithmic(values: impl IntoIterator<Item = f64>) -> Self {
        let (low, high) = extent(values.into_iter().map(f64::log10)).unwrap_or((0.0, 1.0));
        let (low, high) = (low.floor(), high.ceil().max(low.floor() + 1.0));
        let powers = (low as i32..=high as i32).step_by(((high - low) / MAX_STEPS).ceil() as usize);
        let ticks = powers.map(|power| 10f64.powi(power)).map(|value| (value, short(value))).collect();
        Self { low, high, logarithmic: true, ticks }
    }

    /// The labels stand at 0, 1, 2 and so on. Of many, only some are shown.
    pub(super) fn named(labels: Vec<String>) -> Self {
        let widest = labels.iter().map(String::len).max().unwrap_or(0) + 1;
        let (high, stride) =
            (labels.len() as f64 - 0.5, (labels.len() * widest).div_ceil(NAMED_CHARS).max(1));
        let ticks = (0..).map(f64::from).zip(labels).step_by(stride).collect();
        Self { low: -0.5, high, logarithmic: false, ticks }
    }

    pub(super) fn ends(&self) -> [f64; 2] {
        [self.low, self.high].map(|end| if self.logarithmic { 10f64.powf(end) } else { end })
    }

    /// From 0 to 100. `None` for what is off the axis.
    pub(super) fn percent(&self, value: f64) -> Option<f64> {
        let value = if self.logarithmic { value.log10() } else { value };
        Some(100.0 * (value - self.low) / (self.high - self.low))
            .filter(|place| (-0.01..=100.01).contains(place))
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn labels(axis: &Axis) -> String {
        Vec::from_iter(axis.ticks.iter().map(|(_, label)| label.as_str())).join(" ")
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(labels(&Axis::linear([0.0, 4.73], 0.01, "×")), "0× 1× 2× 3× 4× 5×");
        assert_eq!(labels(&Axis::linear([1.0, 1.27], 0.01, "")), "1 1.1 1.2 1.3");
        assert_eq!(labels(&Axis::linear([0.0, 2.0], 1.0, "")), "0 1 2");
        assert_eq!(labels(&Axis::logarithmic([2476.0, 104_400.0])), "1k 10k 100k 1M");
        assert_eq!(
            labels(&Axis::named(["64", "128", "256", "512", "1024"].map(Into::into).into())),
            "64 256 1024"
        );
    }

    #[test]
    fn odd_values_have_no_place_and_break_no_axis() {
        let odd = [f64::NAN, f64::INFINITY, -1e300];
        for axis in [Axis::linear(odd, 1.0, ""), Axis::logarithmic(odd), Axis::logarithmic([0.0, 10.0])] {
            assert_eq!(axis.ticks.len(), 2);
            assert_eq!(odd.map(|value| axis.percent(value)), [None; 3]);
        }
    }
}
