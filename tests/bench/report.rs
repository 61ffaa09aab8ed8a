//! Figures and their targets, as a table and as JSON.

use std::fmt;

use serde_json::{Value, json};

pub const KEYLANE: &str = "keylane";

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&match self {
            Self::AtLeast(bound) => format!("at least {bound}"),
            Self::AtMost(bound) => format!("at most {bound}"),
            Self::Under(bound) => format!("under {bound}"),
        })
    }
}

pub struct Figure {
    system: &'static str,
    /// Ends in its unit.
    metric: String,
    value: f64,
    target: Option<Target>,
}

impl Figure {
    pub fn new(metric: impl Into<String>, value: f64) -> Self {
        Self { system: KEYLANE, metric: metric.into(), value, target: None }
    }

    pub fn of(self, system: &'static str) -> Self {
        Self { system, ..self }
    }

    pub fn against(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn meets_target(&self) -> Option<bool> {
        self.target.map(|target| match target {
            Target::AtLeast(bound) => self.value >= bound,
            Target::AtMost(bound) => self.value <= bound,
            Target::Under(bound) => self.value < bound,
        })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = if self.value.abs() >= 1000.0 || self.value.fract() == 0.0 { 0 } else { 2 };
        write!(f, "{:<12}{:<48}{:>12.decimals$}", self.system, self.metric, self.value)?;
        let verdict = if self.meets_target() == Some(true) { "met" } else { "MISSED" };
        self.target.map_or(Ok(()), |target| write!(f, "   {target:<16}{verdict}"))
    }
}

/// A scenario that failed has no figures.
pub fn table(figures: Option<&[Figure]>) -> String {
    match figures {
        Some(figures) => figures.iter().map(|figure| format!("  {figure}\n")).collect(),
        None => "  FAILED\n".to_owned(),
    }
}

#[derive(Default)]
pub struct Report {
    measured: Vec<(String, Vec<Figure>)>,
    failed: Vec<String>,
}

impl Report {
    pub fn add(&mut self, scenario: String, figures: Option<Vec<Figure>>) {
        match figures {
            Some(figures) => self.measured.push((scenario, figures)),
            None => self.failed.push(scenario),
        }
    }

    pub fn value(&self, scenario: &str, system: &str, metric: &str) -> Option<f64> {
        let (_, figures) = self.measured.iter().find(|(name, _)| name == scenario)?;
        figures.iter().find(|figure| figure.system == system && figure.metric == metric).map(|figure| figure.value)
    }

    pub fn has_faults(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn summary(&self) -> String {
        let (mut met, mut faults) = (0, Vec::new());
        for (scenario, figures) in &self.measured {
            met += figures.iter().filter(|figure| figure.meets_target() == Some(true)).count();
            let missed = figures.iter().filter(|figure| figure.meets_target() == Some(false));
            faults.extend(missed.map(|figure| format!("\nMISSED: {scenario} {}", figure.metric)));
        }
        let targets = met + faults.len();
        faults.extend(self.failed.iter().map(|scenario| format!("\nFAILED: {scenario}")));
        format!("{met} of {targets} targets met{}", faults.concat())
    }

    pub fn json(&self) -> String {
        let scenarios = self.measured.iter().map(|(scenario, figures)| {
            let mut systems = json!({});
            figures.iter().for_each(|figure| systems[figure.system][&figure.metric] = json!(figure.value));
            (scenario.clone(), systems)
        });
        format!("{:#}\n", Value::Object(scenarios.collect()))
    }
}
