//! One chart, as SVG.

use anyhow::{Result, ensure};
use plotters::prelude::*;
use serde::Deserialize;

const SIZE: (u32, u32) = (570, 330);
const FONT: &str = "sans-serif";
const COLOURS: [RGBColor; 4] = [
    RGBColor(230, 126, 34),
    RGBColor(31, 111, 208),
    RGBColor(39, 150, 96),
    RGBColor(142, 68, 173),
];
const LABELS_SHOWN_MAX: usize = 12;
/// Far from where an axis's arithmetic overflows.
const VALUE_MAX: f64 = 1e18;
const VALUE_MIN: f64 = 1e-6;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Chart {
    pub title: String,
    pub kind: Kind,
    /// Along the bottom, one for each value of a series.
    pub labels: Vec<String>,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Bars,
    Lines,
    /// On a scale of powers of ten, since a tail is often a hundred times the median.
    LogLines,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Series {
    pub name: String,
    pub values: Vec<f64>,
}

impl Chart {
    pub fn svg(&self) -> Result<String> {
        let (count, is_log) = (self.labels.len(), self.kind == Kind::LogLines);
        let values = || self.series.iter().flat_map(|series| &series.values);
        ensure!(
            values().next().is_some()
                && self.series.iter().all(|it| it.values.len() == count)
                && values().all(|value| (0.0..VALUE_MAX).contains(value)),
            "chart {:?} needs a value from 0 to {VALUE_MAX:e} for each label in each series",
            self.title
        );
        let height = |value: &f64| match is_log {
            true => value.max(VALUE_MIN).log10(),
            false => *value,
        };
        let top = values().map(height).fold(f64::MIN, f64::max);
        // With room above for the legend.
        let heights = match is_log {
            true => values().map(height).fold(top, f64::min).floor()..(top + 0.5).ceil(),
            false => 0.0..(top * 1.35).max(VALUE_MIN),
        };
        let ticks = if is_log {
            (heights.end - heights.start) as usize + 1
        } else {
            7
        };

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .caption(&self.title, (FONT, 19))
            .margin(12)
            .x_label_area_size(28)
            .y_label_area_size(52)
            .build_cartesian_2d(-0.5..count as f64 - 0.5, heights)?;
        // The axes pick round places, and only the whole ones have a name.
        let is_whole = |place: f64| (place - place.round()).abs() < 1e-6;
        let label = |place: &f64| {
            let label = self.labels.get(place.round() as usize);
            (label.filter(|_| is_whole(*place)).cloned()).unwrap_or_default()
        };
        let amount = |place: &f64| match is_log {
            true if is_whole(*place) => short(10f64.powf(*place)),
            true => String::new(),
            false => short(*place),
        };
        (chart.configure_mesh().disable_x_mesh().max_light_lines(0))
            .bold_line_style(BLACK.mix(0.12))
            .label_style((FONT, 15))
            .x_labels((count + 1).min(LABELS_SHOWN_MAX))
            .x_label_formatter(&label)
            .y_labels(ticks)
            .y_label_formatter(&amount)
            .draw()?;
        let width = 0.8 / self.series.len() as f64;
        for (number, (series, colour)) in self.series.iter().zip(COLOURS.iter().cycle()).enumerate()
        {
            let points = (series.values.iter().enumerate()).map(|(at, it)| (at as f64, height(it)));
            let drawn = if self.kind == Kind::Bars {
                let left = number as f64 * width - 0.4;
                let corners = points.map(|(x, y)| [(x + left, 0.0), (x + left + width, y)]);
                chart
                    .draw_series(corners.map(|corners| Rectangle::new(corners, colour.filled())))?
            } else {
                let dot = if count <= LABELS_SHOWN_MAX { 3 } else { 0 };
                let style = colour.filled().stroke_width(2);
                chart.draw_series(LineSeries::new(points, style).point_size(dot))?
            };
            let swatch = |(x, y)| Rectangle::new([(x, y - 5), (x + 12, y + 5)], colour.filled());
            drawn.label(&series.name).legend(swatch);
        }
        (chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperLeft))
        .label_font((FONT, 15))
        .background_style(WHITE.mix(0.8))
        .draw()?;
        area.present()?;
        drop((chart, area));
        Ok(svg)
    }
}

/// Such as 0.25, 40k or 1.2M.
fn short(value: f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, unit) = (units.into_iter().find(|(size, _)| value >= *size)).unwrap_or((1.0, ""));
    format!("{}{unit}", (value / size * 1e6).round() / 1e6)
}
