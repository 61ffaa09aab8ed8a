//! The comparisons with other brokers as an SVG bar chart. A bar is the median, and its whisker runs from the lowest
//! round to the highest. It has no background, and its colours suit light and dark pages.

use anyhow::Result;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{
    peers::{Nats, Peer, Pgmq, RabbitMq},
    report::{KEYLANE, Report},
};

const SYSTEMS: [(&str, &str); 5] = [
    (KEYLANE, "Keylane"),
    (RabbitMq::SYSTEM, "RabbitMQ quorum queue"),
    (Nats::SYSTEM, "NATS JetStream, no fsync"),
    (Nats::WITH_FSYNC, "NATS JetStream, fsync"),
    (Pgmq::SYSTEM, "PGMQ, FIFO groups"),
];
const PANELS: [Panel; 4] = [
    Panel {
        title: "In batches: thousands of cycles a second (more is better)",
        scenario: "throughput",
        metric: "cycles_per_second",
        unit: 1000.0,
    },
    Panel {
        title: "One message a call: thousands of cycles a second (more is better)",
        scenario: "single-messages",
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
const INK: RGBColor = RGBColor(0x7b, 0x81, 0x8a);
const OWN_BAR: RGBColor = RGBColor(0x2f, 0x81, 0xf7);

struct Panel {
    title: &'static str,
    scenario: &'static str,
    metric: &'static str,
    unit: f64,
}

struct Bar {
    name: &'static str,
    is_own: bool,
    /// The lowest, the median and the highest.
    values: [f64; 3],
}

pub fn draw(report: &Report) -> Result<String> {
    let mut panels = Vec::from_iter(PANELS.iter().map(|panel| (panel, panel.bars(report))));
    panels.retain(|(_, bars)| !bars.is_empty());
    // With a row for the title, and an empty one.
    let height = |bars: &[Bar]| (bars.len() as i32 + 2) * ROW_HEIGHT;
    let mut svg = String::new();
    {
        let size = (WIDTH as u32, panels.iter().map(|(_, bars)| height(bars)).sum::<i32>().max(1) as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut top = 0;
        for (panel, bars) in panels {
            panel.draw(&page.margin(top, 0, 0, 0), &bars)?;
            top += height(&bars);
        }
        page.present()?;
    }
    Ok(svg)
}

impl Panel {
    /// Of the systems that took part.
    fn bars(&self, report: &Report) -> Vec<Bar> {
        let value =
            |system, which| Some(report.value(self.scenario, system, &format!("{which}{}", self.metric))? / self.unit);
        let bar = |(system, name)| {
            let values = [value(system, "lowest_")?, value(system, "")?, value(system, "highest_")?];
            Some(Bar { name, is_own: system == KEYLANE, values })
        };
        SYSTEMS.into_iter().filter_map(bar).collect()
    }

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>, bars: &[Bar]) -> Result<()> {
        let text = |side| ("sans-serif", 17).into_font().color(&INK).pos(Pos::new(side, VPos::Center));
        let title = ("sans-serif", 18, FontStyle::Bold).into_font().color(&INK).pos(Pos::new(HPos::Left, VPos::Center));
        area.draw_text(self.title, &title, (4, ROW_HEIGHT / 2))?;
        let longest = bars.iter().map(|bar| bar.values[2]).fold(0.0, f64::max);
        for (row, Bar { name, is_own, values }) in (1..).zip(bars) {
            let [lowest, median, highest] =
                values.map(|value| NAMES_WIDTH + (value / longest * f64::from(BARS_WIDTH)) as i32);
            let y = row * ROW_HEIGHT + ROW_HEIGHT / 2;
            let colour = if *is_own { OWN_BAR.mix(0.8) } else { INK.mix(0.4) };
            area.draw_text(name, &text(HPos::Right), (NAMES_WIDTH - 10, y))?;
            area.draw(&Rectangle::new([(NAMES_WIDTH, y - 10), (median, y + 10)], colour.filled()))?;
            for line in
                [[(lowest, y), (highest, y)], [(lowest, y - 5), (lowest, y + 5)], [(highest, y - 5), (highest, y + 5)]]
            {
                area.draw(&PathElement::new(line, INK.stroke_width(2)))?;
            }
            let decimals = if values[1] < 10.0 { 2 } else { 1 };
            area.draw_text(&format!("{:.decimals$}", values[1]), &text(HPos::Left), (highest + 8, y))?;
        }
        Ok(())
    }
}
