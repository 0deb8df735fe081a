//! A plot of lines and dots. Places are percentages, so it fits any width while its text keeps its size.
//!
//! plotters' SVG has fixed pixels and colours, and no classes or tooltips, so it could follow neither a phone's width
//! nor the reader's colour scheme, which `tests/browser` requires.

use serde_json::{Value, json};

use super::axis::Axis;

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
