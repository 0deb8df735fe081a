//! Draws a scene as an SVG that needs no font.
//!
//! Each glyph is an outline, defined once, because many viewers ignore embedded fonts. The words
//! lie over the outlines as transparent text, so that they can be searched, copied and read aloud.

use std::collections::HashMap;
use std::fmt::{self, Write};

use ab_glyph::{Font, OutlineCurve, Point};
use plotters::style::RGBColor;

use super::colour::PAPER;
use super::font::UNITS_PER_EM;
use super::scene::{Area, Scene, Text};
use crate::support::plain::one_line;

/// Outlines are rounded to a grid of 512 to the em, which saves a digit in most numbers.
const GRID: f32 = 4.0;

pub(super) fn render(scene: &Scene, title: &str) -> Result<String, fmt::Error> {
    let Scene { width, height, .. } = scene;
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#
    )?;
    writeln!(svg, "<title>{}</title>", escape(&one_line(title, 200)))?;
    writeln!(svg, r#"<rect width="{width}" height="{height}" fill="{}"/>"#, hex(PAPER))?;
    for (Area { x, y, width, height }, colour) in &scene.fills {
        writeln!(svg, r#"<path d="M{x} {y}h{width}v{height}H{x}z" fill="{}"/>"#, hex(*colour))?;
    }
    write_outlines(&mut svg, scene)?;
    svg.push_str("<g fill-opacity=\"0\" font-family=\"DejaVu Sans,Verdana,sans-serif\">\n");
    for Text { x, baseline, line, .. } in &scene.texts {
        let (size, length, words) = (line.style.size, line.width, escape(&line.text));
        writeln!(
            svg,
            r#"<text x="{x}" y="{baseline}" font-size="{size}" textLength="{length:.0}">{words}</text>"#
        )?;
    }
    svg.push_str("</g>\n</svg>\n");
    Ok(svg)
}

fn write_outlines(svg: &mut String, scene: &Scene) -> fmt::Result {
    let (mut ids, mut definitions, mut uses) = (HashMap::new(), String::new(), String::new());
    for Text { x, baseline, line, colour } in &scene.texts {
        let unit = line.style.size * GRID / UNITS_PER_EM;
        write!(
            uses,
            r#"<g transform="matrix({unit:.5} 0 0 {unit:.5} {x} {baseline})" fill="{}">"#,
            hex(*colour)
        )?;
        for &(glyph, pen) in &line.glyphs {
            let Some(outline) = scene.fonts.face(line.style).outline(glyph) else { continue };
            let unused = ids.len();
            let id = *ids.entry((line.style.bold, glyph)).or_insert(unused);
            if id == unused {
                writeln!(definitions, r#"<path id="g{id:x}" d="{}"/>"#, path(&outline.curves))?;
            }
            write!(uses, r##"<use href="#g{id:x}" x="{:.0}"/>"##, pen / GRID)?;
        }
        uses.push_str("</g>\n");
    }
    write!(svg, "<defs>\n{definitions}</defs>\n{uses}")
}

/// Path data in relative steps, with y turned to point down.
fn path(curves: &[OutlineCurve]) -> String {
    let snap = |point: Point| ((point.x / GRID).round() as i32, (-point.y / GRID).round() as i32);
    let (mut data, mut pen) = (String::new(), None);
    for curve in curves {
        let (command, start, points) = match *curve {
            OutlineCurve::Line(start, end) => ('l', snap(start), vec![end]),
            OutlineCurve::Quad(start, control, end) => ('q', snap(start), vec![control, end]),
            OutlineCurve::Cubic(start, first, second, end) => ('c', snap(start), vec![first, second, end]),
        };
        if pen != Some(start) {
            data += &format!("M{} {}", start.0, start.1);
        }
        pen = points.last().copied().map(snap);
        let steps: Vec<_> =
            points.into_iter().map(snap).map(|(x, y)| format!("{} {}", x - start.0, y - start.1)).collect();
        data.push(command);
        data += &steps.join(" ");
    }
    data.replace(" -", "-")
}

fn hex(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// For element content. XML has no way to write U+FFFE and U+FFFF.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}
