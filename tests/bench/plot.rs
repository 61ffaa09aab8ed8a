//! The comparisons with other brokers as an SVG bar chart. A bar is the median, and its whisker runs from the lowest
//! round to the highest. It has no background, and its colours suit light and dark pages.

use anyhow::Result;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{
    peers::{Nats, Peer, RabbitMq},
    report::{KEYLANE, Report},
};

const SYSTEMS: [(&str, &str); 3] =
    [(KEYLANE, "Keylane"), (RabbitMq::SYSTEM, "RabbitMQ quorum queue"), (Nats::SYSTEM, "NATS JetStream (no fsync)")];
const PANELS: [Panel; 3] = [
    Panel {
        title: "Publish, lease, ack: thousands of cycles a second (more is better)",
        scenario: "throughput",
        metric: "cycles_per_second",
        unit: 1000.0,
    },
    Panel {
        title: "Publish to a waiting consumer: median in ms (less is better)",
        scenario: "latency",
        metric: "p50_ms",
        unit: 1.0,
    },
    Panel {
        title: "Publish to a waiting consumer: 99th percentile in ms (less is better)",
        scenario: "latency",
        metric: "p99_ms",
        unit: 1.0,
    },
];

const WIDTH: i32 = 720;
const NAMES_WIDTH: i32 = 200;
const BARS_WIDTH: i32 = 450;
const ROW_HEIGHT: i32 = 28;
const PANEL_HEIGHT: i32 = 5 * ROW_HEIGHT;
const INK: RGBColor = RGBColor(0x7b, 0x81, 0x8a);
const OWN_BAR: RGBColor = RGBColor(0x2f, 0x81, 0xf7);

struct Panel {
    title: &'static str,
    scenario: &'static str,
    metric: &'static str,
    unit: f64,
}

/// The lowest, the median and the highest.
type Bar = [f64; 3];

pub fn draw(report: &Report) -> Result<String> {
    let panels: Vec<_> = PANELS.iter().filter_map(|panel| Some((panel, panel.bars(report)?))).collect();
    let (mut svg, rows) = (String::new(), panels.len().max(1));
    {
        let size = (WIDTH as u32, PANEL_HEIGHT as u32 * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        for (area, (panel, bars)) in page.split_evenly((rows, 1)).iter().zip(panels) {
            panel.draw(area, &bars)?;
        }
        page.present()?;
    }
    Ok(svg)
}

impl Panel {
    fn bars(&self, report: &Report) -> Option<Vec<Bar>> {
        let value =
            |system, which| Some(report.value(self.scenario, system, &format!("{which}{}", self.metric))? / self.unit);
        let bar = |&(system, _)| Some([value(system, "lowest_")?, value(system, "")?, value(system, "highest_")?]);
        SYSTEMS.iter().map(bar).collect()
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>, bars: &[Bar]) -> Result<()> {
        let text = |side| ("sans-serif", 17).into_font().color(&INK).pos(Pos::new(side, VPos::Center));
        let title = ("sans-serif", 18, FontStyle::Bold).into_font().color(&INK).pos(Pos::new(HPos::Left, VPos::Center));
        area.draw_text(self.title, &title, (4, ROW_HEIGHT / 2))?;
        let longest = bars.iter().map(|[.., highest]| *highest).fold(0.0, f64::max);
        for ((row, (system, name)), bar) in (1..).zip(SYSTEMS).zip(bars) {
            let [lowest, median, highest] =
                bar.map(|value| NAMES_WIDTH + (value / longest * f64::from(BARS_WIDTH)) as i32);
            let y = row * ROW_HEIGHT + ROW_HEIGHT / 2;
            let colour = if system == KEYLANE { OWN_BAR.mix(0.8) } else { INK.mix(0.4) };
            area.draw_text(name, &text(HPos::Right), (NAMES_WIDTH - 10, y))?;
            area.draw(&Rectangle::new([(NAMES_WIDTH, y - 10), (median, y + 10)], colour.filled()))?;
            for line in
                [[(lowest, y), (highest, y)], [(lowest, y - 5), (lowest, y + 5)], [(highest, y - 5), (highest, y + 5)]]
            {
                area.draw(&PathElement::new(line, INK.stroke_width(2)))?;
            }
            let decimals = if bar[1] < 10.0 { 2 } else { 1 };
            area.draw_text(&format!("{:.decimals$}", bar[1]), &text(HPos::Left), (highest + 8, y))?;
        }
        Ok(())
    }
}
