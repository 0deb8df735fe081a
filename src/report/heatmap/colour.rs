//! The diverging scale: orange for slower and blue for faster, which colour-blind readers can tell
//! apart.

use plotters::style::RGBColor;

pub(super) const PAPER: RGBColor = RGBColor(255, 255, 255);
pub(super) const INK: RGBColor = RGBColor(24, 29, 38);
pub(super) const MUTED: RGBColor = RGBColor(88, 96, 108);
pub(super) const RULE: RGBColor = RGBColor(230, 232, 236);
pub(super) const UNSCALED: RGBColor = RGBColor(249, 250, 251);
pub(super) const FAILED: RGBColor = RGBColor(221, 223, 227);
const BLACK: RGBColor = RGBColor(0, 0, 0);

/// Evenly spaced, from the slowest through 1× to the fastest.
const STOPS: [[f64; 3]; 7] = [
    [140.0, 56.0, 6.0],
    [217.0, 113.0, 28.0],
    [250.0, 190.0, 120.0],
    [246.0, 245.0, 240.0],
    [150.0, 198.0, 228.0],
    [52.0, 126.0, 190.0],
    [12.0, 54.0, 118.0],
];

/// Logarithmic and centred on 1×.
pub(super) struct Scale {
    /// From the centre to each end. It is even, so that the legend's ticks are powers of two.
    pub doublings: f64,
}

impl Scale {
    pub(super) fn covering(speedups: impl Iterator<Item = f64>) -> Self {
        let widest = speedups.map(|speedup| speedup.log2().abs()).fold(0.0, f64::max);
        Self { doublings: ((widest / 2.0).ceil() * 2.0).clamp(2.0, 10.0) }
    }

    pub(super) fn colour(&self, speedup: f64) -> RGBColor {
        at((speedup.log2() / self.doublings + 1.0) / 2.0)
    }
}

/// The colour at a fraction of the way from the slowest to the fastest.
pub(super) fn at(fraction: f64) -> RGBColor {
    let position = fraction.clamp(0.0, 1.0) * (STOPS.len() - 1) as f64;
    let index = (position as usize).min(STOPS.len() - 2);
    let (from, to) = (STOPS[index], STOPS[index + 1]);
    let mix = |channel: usize| {
        (from[channel] + (to[channel] - from[channel]) * (position - index as f64)).round() as u8
    };
    RGBColor(mix(0), mix(1), mix(2))
}

/// Black or white. One of them always has a contrast above 4.5, which WCAG asks of small text.
pub(super) fn text_on(fill: RGBColor) -> RGBColor {
    if contrast(fill, PAPER) > contrast(fill, BLACK) { PAPER } else { BLACK }
}

fn contrast(a: RGBColor, b: RGBColor) -> f64 {
    let (a, b) = (luminance(a) + 0.05, luminance(b) + 0.05);
    a.max(b) / a.min(b)
}

fn luminance(RGBColor(red, green, blue): RGBColor) -> f64 {
    let linear = |channel: u8| match f64::from(channel) / 255.0 {
        dark @ ..=0.04045 => dark / 12.92,
        value => ((value + 0.055) / 1.055).powf(2.4),
    };
    0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_readable_on_every_colour() {
        for fill in (0..=200).map(|step| at(f64::from(step) / 200.0)) {
            assert!(contrast(fill, text_on(fill)) >= 4.5, "{fill:?}");
        }
        assert!(contrast(FAILED, MUTED) >= 4.5);
    }

    #[test]
    fn the_scale_is_centred_and_saturates() {
        let scale = Scale::covering([0.2, 60.0].into_iter());
        assert_eq!([1e-9, 1.0, 64.0, 1e9].map(|speedup| scale.colour(speedup)), [0.0, 0.5, 1.0, 1.0].map(at));
    }
}
