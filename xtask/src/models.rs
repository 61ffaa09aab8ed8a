//! Checking the model of takeover with Spin, as it is and with each of its safeguards taken away.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{process::Run, progress::step, system};

const MODEL: &str = include_str!("../../tests/models/takeover.pml");
const FLAWS: [&str; 4] = ["-DOVERLAP", "-DTRIM_ALL", "-DSTALE_REPLAY", "-DSURE_REFUSAL"];
/// Spin calls the compiler by this name.
const PACKAGES: [(&str, &str); 2] = [("spin", "spin"), ("gcc", "gcc")];

pub fn obstacle() -> Option<&'static str> {
    let is_missing = PACKAGES.iter().any(|(_, program)| system::find(program).is_none());
    let can_install = rustix::process::geteuid().is_root() && system::find("apt-get").is_some();
    (is_missing && !can_install).then_some("there is no spin or no gcc on PATH, and installing them needs apt and root")
}

/// Arguments such as `-DPLACES=5` change the model's size. Flaws are sought at the default, as a smaller model hides some.
pub fn check(args: &[String]) -> Result<()> {
    system::install(&PACKAGES)?;
    holds(&Vec::from_iter(args.iter().map(String::as_str)))?;
    FLAWS.into_iter().try_for_each(|flaw| {
        let report = search(&[flaw])?;
        ensure!(report.contains("assertion violated"), "the model finds no fault with {flaw}:\n{report}");
        Ok(())
    })
}

fn holds(definitions: &[&str]) -> Result<()> {
    let report = search(definitions)?;
    let is_whole = !report.contains("Search not completed") && !report.contains("max search depth too small");
    ensure!(is_whole && report.contains("errors: 0"), "the model does not hold with {definitions:?}:\n{report}");
    report.lines().filter(|line| line.contains("states, stored")).for_each(|line| eprintln!("{line}"));
    Ok(())
}

/// The verifier exits with 0 whatever it finds, so this returns what it wrote.
fn search(definitions: &[&str]) -> Result<String> {
    step(&format!("takeover.pml {}", definitions.join(" ")), || {
        let directory = tempfile::tempdir()?;
        fs::write(directory.path().join("takeover.pml"), MODEL)?;
        let options = ["-run", "-safety", "-collapse", "-DNOREDUCE", "-O1", "-m1000000", "-w26"];
        Command::new("spin").current_dir(&directory).args(definitions).args(options).arg("takeover.pml").read()
    })
}
