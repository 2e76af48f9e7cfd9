//! Draws panels of horizontal bars, and of lines over time, as SVG.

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
const COLOURS: [RGBColor; 3] = [OURS, THEIRS, RGBColor(214, 128, 36)];
/// The height of a panel of lines.
const PLOT_LINES: usize = 8;

#[derive(Clone)]
pub struct Bar {
    pub label: String,
    pub value: f64,
    /// Whether it stands for lockd, and so is coloured.
    pub ours: bool,
}

/// Values by seconds. A panel's first line stands for lockd.
#[derive(Clone)]
pub struct Line {
    pub label: String,
    pub points: Vec<(f64, f64)>,
}

/// Bars or lines, on one linear scale that starts at zero.
#[derive(Clone, Default)]
pub struct Panel {
    pub title: String,
    pub bars: Vec<Bar>,
    pub lines: Vec<Line>,
}

/// The panels, one below the other.
pub fn draw(panels: &[Panel]) -> Result<String> {
    let lines: usize = panels
        .iter()
        .map(|panel| panel.bars.len() + if panel.lines.is_empty() { 2 } else { PLOT_LINES + 2 })
        .sum();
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
        if !panel.lines.is_empty() {
            let points = panel.lines.iter().flat_map(|line| &line.points);
            let (last, top) =
                points.fold((f64::MIN_POSITIVE, 1.0), |(x, y): (f64, f64), it| (x.max(it.0), y.max(it.1)));
            let height = PLOT_LINES as i32 * LINE;
            let plot = area.clone().shrink((AXIS - 70, y + LINE / 2), (LONGEST_BAR as i32 + 70, height));
            let mut chart = ChartBuilder::on(&plot)
                .y_label_area_size(70)
                .x_label_area_size(LINE)
                .build_cartesian_2d(0.0..last, 0.0..top)?;
            let (seconds, number) = (|x: &f64| format!("{x:.1} s"), |y: &f64| readable(*y));
            chart
                .configure_mesh()
                .disable_mesh()
                .y_labels(5)
                .x_label_formatter(&seconds)
                .y_label_formatter(&number)
                .label_style(("sans-serif", 14))
                .draw()?;
            for ((line, colour), row) in panel.lines.iter().zip(COLOURS.iter().cycle()).zip(1..) {
                chart.draw_series([PathElement::new(line.points.clone(), colour.stroke_width(2))])?;
                area.draw_text(&line.label, &font(16, HPos::Left).color(colour), (GAP, y + row * LINE))?;
            }
            y += height;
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
        let svg = draw(&[Panel { title: "speed".into(), bars: bars.into(), ..Panel::default() }]).unwrap();
        for part in ["a&lt;b", "2,000", r#"width="530""#, r#"width="265""#] {
            assert!(svg.contains(part), "{part} is not in {svg}");
        }
    }
}
