//! The CLI, run as a person runs it.

mod apply;
mod backing_off;
mod bytes;
mod checkpoints;
mod dev_bridges;
mod erasures;
mod flow;
mod ingress;
mod messages;
mod operating;
mod quotas;
mod repairs;
mod retained;
mod sqs;
mod steps;
mod stories;
mod unreadable;
mod waits;

use std::{
    io::{Seek, Write},
    process::Command,
};

use keylane_tests::{Project, Stream, Subscription, column, keylane};
use serde_json::Value;

struct Shell {
    project: Project,
    stream: Stream,
    subscription: Subscription,
}

struct Ran {
    stdout: String,
    stderr: String,
}

impl Ran {
    fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect("a line of JSON")).collect()
    }

    /// Whatever the space between its words.
    #[track_caller]
    fn prints(&self, text: &str) -> &Self {
        let words = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(text), "no `{text}` in: {}", self.stdout);
        self
    }

    #[track_caller]
    fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no `{text}` in: {}", self.stderr);
        self
    }
}

impl Shell {
    /// With a stream `rides` and its subscription `billing`.
    fn new(stream: Value, subscription: Value) -> Self {
        Self::of(Project::shared(), stream, subscription)
    }

    fn of(project: Project, stream: Value, subscription: Value) -> Self {
        let stream = project.stream("rides", stream);
        Self { subscription: stream.subscribe("billing", subscription), stream, project }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = keylane();
        command.args(words.split(' ')).env("KEYLANE_URL", self.project.url());
        command.env("KEYLANE_API_KEY", &self.project.api_key);
        command
    }

    #[track_caller]
    fn succeeds(&self, words: &str, input: &str) -> Ran {
        run(&mut self.command(words), input, true)
    }

    #[track_caller]
    fn fails(&self, words: &str, input: &str) -> Ran {
        run(&mut self.command(words), input, false)
    }

    /// One field of every message in the stream.
    fn stored(&self, field: &str) -> Vec<Value> {
        column(&self.stream.list("/messages"), field)
    }
}

#[track_caller]
fn run(command: &mut Command, input: &str, succeeds: bool) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
    let output = command.stdin(stdin).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.success(), succeeds, "{stderr}");
    Ran { stdout, stderr }
}
