//! A chart of lines and dots. plotters draws it, and the page's style sheet sizes and colours it.

use plotters::coord::{ranged1d::ValueFormatter, types::RangedCoordf64};
use plotters::prelude::*;
use regex_lite::Regex;
use serde_json::{Value, json};

/// The styles in `figures.css`. To plotters, each is a colour whose red is its place here.
const CLASSES: &str = "grid x-tick y-tick level base lead roof best tried failed rival s0 s1 s2 s3 s4 s5";
/// plotters' SVG has fixed pixels, colours and fonts, and no tooltips. These make it fit any width with text of one
/// size: a side of 10,000 pixels becomes 100%. The text after a dot becomes its tooltip.
const REWRITES: [(&str, &str); 4] = [
    (r#"</?svg[^>]*>| (?:opacity|fill|stroke[\w-]*|font-\w+|dy|text-anchor)="[^"]*"|\n"#, ""),
    (r#"( c?[xy][12]?="-?\d+)""#, r#"${1}e-2%""#),
    (r"<polyline[^>]*>", r#"<svg viewBox="0 0 10000 10000" preserveAspectRatio="none">$0</svg>"#),
    (r"(<circle[^>]*)/><text[^>]*>([^<]*)</text>", "$1><title>$2</title></circle>"),
];
/// Few enough for the labels to fit across a phone.
const MAX_TICKS: usize = 6;

type Point = (f64, f64);

pub(super) struct Axis<S = RangedCoordf64> {
    pub scale: S,
    pub most_ticks: usize,
    pub label: Box<dyn Fn(&f64) -> String>,
}

fn extent(values: impl IntoIterator<Item = f64>) -> Point {
    let finite = values.into_iter().filter(|value| value.abs() < 1e100).map(|value| (value, value));
    finite.reduce(|(low, high), (value, _)| (low.min(value), high.max(value))).unwrap_or_default()
}

/// `0.25`, `40`, `2k`, `1.5M`
fn short(value: &f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) = units.into_iter().find(|(unit, _)| value / unit > 0.999).unwrap_or((1.0, ""));
    format!("{}{suffix}", (value / unit * 1e6).round() / 1e6)
}

/// Covers the values from 0 up with a little room, and has ticks at least `least_step` apart.
pub(super) fn linear(values: impl IntoIterator<Item = f64>, least_step: f64, unit: &'static str) -> Axis {
    let (low, high) = extent(values);
    let span = (high - low).max(least_step);
    let most_ticks = ((1.0 + span / least_step) as usize).min(MAX_TICKS);
    Axis {
        scale: ((low - 0.04 * span).max(0.0)..low + 1.04 * span).into(),
        most_ticks,
        label: Box::new(move |value| short(value) + unit),
    }
}

/// Covers the positive values, from just under one power of ten to just over another.
pub(super) fn logarithmic(values: impl IntoIterator<Item = f64>) -> Axis<LogCoord<f64>> {
    let (low, high) = extent(values.into_iter().map(f64::log10));
    let range = 10f64.powf(low.floor() - 1e-3)..10f64.powf(high.ceil() + 1e-3);
    Axis { scale: range.log_scale().into(), most_ticks: MAX_TICKS, label: Box::new(short) }
}

fn colour(class: &str) -> RGBColor {
    RGBColor(CLASSES.split(' ').take_while(|each| *each != class).count() as u8, 0, 0)
}

fn font(class: &str) -> TextStyle<'static> {
    ("", 1).into_font().color(&colour(class))
}

/// What is off the axes is left out.
pub(super) struct Chart<S = RangedCoordf64> {
    axes: [Axis<S>; 2],
    lines: Vec<PathElement<Point>>,
    dots: Vec<(Point, RGBColor, String)>,
    names: Vec<Text<'static, Point, String>>,
}

impl<S: Ranged<ValueType = f64> + ValueFormatter<f64>> Chart<S> {
    pub(super) fn new(x: Axis<S>, y: Axis<S>) -> Self {
        Self { axes: [x, y], lines: Vec::new(), dots: Vec::new(), names: Vec::new() }
    }

    fn holds(&self, &(x, y): &Point) -> bool {
        let ranges = self.axes.iter().map(|axis| axis.scale.range());
        ranges.zip([x, y]).all(|(range, at)| range.start <= at && at <= range.end)
    }

    pub(super) fn line(&mut self, class: &str, points: impl IntoIterator<Item = Point>) {
        let points = Vec::from_iter(points.into_iter().filter(|point| self.holds(point)));
        self.lines.push(PathElement::new(points, colour(class)));
    }

    pub(super) fn dot(&mut self, class: &str, at: Point, tooltip: String) {
        self.dots.extend(self.holds(&at).then(|| (at, colour(class), tooltip)));
    }

    /// A level line from `from` to the right edge, with its name there.
    pub(super) fn level(&mut self, class: &str, from: Point, name: String) {
        let end = (self.axes[0].scale.range().end, from.1);
        self.line(class, [from, end]);
        self.names.extend(self.holds(&end).then(|| Text::new(name, end, font("level"))));
    }

    fn draw(self, svg: &mut String) -> anyhow::Result<()> {
        let ([x, y], area) = (self.axes, SVGBackend::with_string(svg, (10_000, 10_000)).into_drawing_area());
        // The labels stand outside the picture, in room that the page leaves for them.
        let mut builder = ChartBuilder::on(&area);
        let mut chart =
            builder.set_left_and_bottom_label_area_size(1).build_cartesian_2d(x.scale, y.scale)?;
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(x.most_ticks).x_label_formatter(&x.label).x_label_style(font("x-tick"));
        mesh.y_labels(y.most_ticks).y_label_formatter(&y.label).y_label_style(font("y-tick"));
        mesh.bold_line_style(colour("grid")).light_line_style(TRANSPARENT).axis_style(TRANSPARENT).draw()?;
        chart.draw_series(self.lines)?;
        chart.draw_series(self.dots.into_iter().map(|(at, colour, tooltip)| {
            EmptyElement::at(at) + Circle::new((0, 0), 4, colour) + Text::new(tooltip, (0, 0), font("level"))
        }))?;
        Ok(chart.draw_series(self.names).map(drop)?)
    }

    /// plotters has escaped all text in `svg`.
    pub(super) fn finish(self, x_title: &str, y_title: &str) -> Option<Value> {
        let (mut svg, dots) = (String::new(), self.dots.len());
        self.draw(&mut svg).ok()?;
        for (red, class) in CLASSES.split(' ').enumerate() {
            svg = svg.replace(&format!("\"#{red:02X}0000\""), &format!("\"\" class=\"{class}\""));
        }
        for (old, new) in REWRITES {
            svg = Regex::new(old).ok()?.replace_all(&svg, new).into();
        }
        Some(json!({"x_title": x_title, "y_title": y_title, "svg": svg, "dots": dots}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts<S: Ranged<ValueType = f64> + ValueFormatter<f64>>(chart: Chart<S>) -> String {
        let (chart, text) = (chart.finish("", "").unwrap(), Regex::new(">([^<]+)<").unwrap());
        let found = text.captures_iter(chart["svg"].as_str().unwrap());
        Vec::from_iter(found.map(|found| found[1].to_owned())).join(" ")
    }

    #[test]
    fn ticks_are_round_and_whole_where_they_count() {
        let chart = Chart::new(linear([0.0, 2.0], 1.0, ""), linear([0.0, 0.52], 0.01, "×"));
        assert_eq!(texts(chart), "0× 0.1× 0.2× 0.3× 0.4× 0.5× 0 1 2");
        let chart = Chart::new(logarithmic([2476.0, 104_400.0]), logarithmic([0.002, 0.5]));
        assert_eq!(texts(chart), "0.001 0.01 0.1 1 1k 10k 100k 1M");
    }

    #[test]
    fn odd_values_have_no_place_and_markup_is_only_text() {
        let values = [f64::NAN, f64::INFINITY, -1e300, 1.0];
        let mut chart = Chart::new(logarithmic(values), logarithmic([0.0]));
        values.into_iter().for_each(|at| chart.dot("best", (at, 1.0), format!("<b x=\"{at}\">")));
        assert_eq!(texts(chart), "1 1 &lt;b x=&quot;1&quot;&gt;");
    }
}
