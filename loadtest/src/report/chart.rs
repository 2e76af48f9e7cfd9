//! Draws panels of horizontal bars as SVG.

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::readable;

const WIDTH: i32 = 900;
const LINE: i32 = 24;
/// Labels end here, and bars begin.
const AXIS: i32 = 270;
const LONGEST_BAR: f64 = 530.0;
const GAP: i32 = 8;
const OURS: RGBColor = RGBColor(31, 111, 235);
const THEIRS: RGBColor = RGBColor(150, 157, 165);

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// Whether it stands for lockd, and so is coloured.
    pub ours: bool,
}

/// Bars on one linear scale that starts at zero.
pub struct Panel {
    pub title: String,
    pub bars: Vec<Bar>,
}

/// The panels, one below the other.
pub fn draw(panels: &[Panel]) -> Result<String> {
    let lines: usize = panels.iter().map(|panel| panel.bars.len() + 2).sum();
    let mut svg = String::new();
    let size = (WIDTH as u32, lines as u32 * LINE as u32 + LINE as u32);
    let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    area.fill(&WHITE)?;
    let font = |size, side| TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
    let mut y = LINE;
    for panel in panels {
        area.draw_text(&panel.title, &font(19, HPos::Left), (GAP, y))?;
        let greatest = panel.bars.iter().map(|bar| bar.value).fold(f64::MIN_POSITIVE, f64::max);
        for bar in &panel.bars {
            y += LINE;
            let end = AXIS + (bar.value.max(0.0) / greatest * LONGEST_BAR).ceil() as i32;
            let colour = if bar.ours { OURS } else { THEIRS };
            area.draw_text(&bar.label, &font(16, HPos::Right), (AXIS - GAP, y))?;
            area.draw(&Rectangle::new([(AXIS, y - GAP), (end, y + GAP)], colour.filled()))?;
            area.draw_text(&readable(bar.value), &font(16, HPos::Left), (end + GAP, y))?;
        }
        y += 2 * LINE;
    }
    area.present()?;
    drop(area);
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_labels_are_escaped() {
        let bars = [("a<b", 2000.0), ("half", 1000.0)].map(|(label, value)| Bar {
            label: label.into(),
            value,
            ours: true,
        });
        let svg = draw(&[Panel { title: "speed".into(), bars: bars.into() }]).unwrap();
        for part in ["a&lt;b", "2,000", r#"width="530""#, r#"width="265""#] {
            assert!(svg.contains(part), "{part} is not in {svg}");
        }
    }
}
