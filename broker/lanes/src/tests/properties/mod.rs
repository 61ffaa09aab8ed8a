//! Random histories, held against a naive model of the documented behaviour.
//!
//! A failure prints the shortest list of commands that still fails, and saves its seed in `proptest-regressions`,
//! from where the next run repeats it. For a longer search, set `PROPTEST_CASES`.

mod commands;
mod compare;
mod history;
mod itemized;
mod model;
mod model_flow;
mod model_jobs;
mod stored;

use proptest::prelude::*;

use self::{
    commands::{flow_commands, plain_commands},
    history::History,
};

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 20_000, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn any_history_delivers_and_counts_as_the_model_does(commands in plain_commands(250)) {
        History::of(commands);
    }

    #[test]
    fn any_history_under_flow_control_delivers_and_counts_as_the_model_does(commands in flow_commands(200)) {
        History::of(commands);
    }
}
