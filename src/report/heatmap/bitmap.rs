//! Draws a scene as a PNG.

use ab_glyph::{Font, point};
use anyhow::Result;
use plotters::prelude::{BitMapBackend, Color, DrawingBackend};

use super::colour::PAPER;
use super::font::{Fonts, UNITS_PER_EM};
use super::scene::{Scene, Text};

/// Smaller scenes are drawn at twice their size, for dense screens. That takes up to 72 MB.
const LARGE_SCENE_PIXELS: f32 = 6e6;

pub(super) fn render(scene: &Scene) -> Result<Vec<u8>> {
    let zoom = if scene.width * scene.height < LARGE_SCENE_PIXELS { 2.0 } else { 1.0 };
    let (width, height) = ((scene.width * zoom) as u32, (scene.height * zoom) as u32);
    let mut pixels = vec![0; width as usize * height as usize * 3];
    paint(&mut BitMapBackend::with_buffer(&mut pixels, (width, height)), scene, zoom)?;

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Default);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(file)
}

fn paint(canvas: &mut BitMapBackend, scene: &Scene, zoom: f32) -> Result<()> {
    let pixel = |x: f32, y: f32| ((x * zoom).round() as i32, (y * zoom).round() as i32);
    canvas.draw_rect((0, 0), pixel(scene.width, scene.height), &PAPER, true)?;
    for (area, colour) in &scene.fills {
        canvas.draw_rect(
            pixel(area.x, area.y),
            pixel(area.x + area.width, area.y + area.height),
            colour,
            true,
        )?;
    }
    scene.texts.iter().try_for_each(|text| write(canvas, scene.fonts, text, zoom))
}

/// plotters' own text drops each glyph's side bearing, which spaces letters unevenly.
fn write(canvas: &mut BitMapBackend, fonts: &Fonts, text: &Text, zoom: f32) -> Result<()> {
    let face = fonts.face(text.line.style);
    let unit = text.line.style.size * zoom / UNITS_PER_EM;
    let mut drawn = Ok(());
    for &(id, pen) in &text.line.glyphs {
        let origin = point(text.x * zoom + pen * unit, text.baseline * zoom);
        let glyph = id.with_scale_and_position(unit * face.height_unscaled(), origin);
        let Some(outline) = face.outline_glyph(glyph) else { continue };
        let corner = outline.px_bounds().min;
        outline.draw(|x, y, coverage| {
            if coverage > 0.01 && drawn.is_ok() {
                let at = (corner.x as i32 + x as i32, corner.y as i32 + y as i32);
                drawn =
                    canvas.draw_pixel(at, text.colour.mix(f64::from(coverage.min(1.0))).to_backend_color());
            }
        });
    }
    Ok(drawn?)
}
