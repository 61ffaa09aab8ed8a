//! What a scenario runs on, and at what size.

use std::{path::Path, time::Duration};

use keylane_tests::{ADMIN_TOKEN, Deployment, Mongod, Node, Project, Store, Stream, Subscription};
use serde_json::{Value, json};

use crate::{
    link::Link,
    load::{self, Crew, Endpoint, Outcome, Traffic},
    measure::MIB,
    processor::Meter,
};

/// More than all the consumers together ask for.
const MAX_IN_FLIGHT: u32 = 10_000;

#[derive(Clone, Copy, clap::Args)]
pub struct Scale {
    /// Multiply the sizes, such as by 0.01 for a quick run. The targets are meant for 1
    #[arg(long = "scale", value_name = "FACTOR", default_value = "1", value_parser = factor)]
    pub factor: f64,
    /// How many turns each system takes. More of them steady a ratio on a noisy machine
    #[arg(long, value_name = "COUNT", default_value = "3", value_parser = clap::value_parser!(u64).range(3..=100))]
    pub rounds: u64,
}

impl Scale {
    /// At least 1.
    pub fn of(self, size: u64) -> u64 {
        (size as f64 * self.factor).ceil() as u64
    }
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| (0.001..=100.0).contains(factor)).ok_or("give a number from 0.001 to 100")
}

/// A new replica set, a broker and a worker, so that no scenario pays for the one before it.
pub struct Rig {
    // Fields drop in order: Keylane stops before its database does.
    pub project: Project,
    pub endpoint: Endpoint,
    pub deployment: Deployment,
    members: Vec<Mongod>,
}

impl Rig {
    /// On one member. `settings` are environment variables for the broker.
    pub fn start(settings: &[(&str, &str)]) -> Self {
        Self::on(vec![Mongod::replica_set()], |store| Deployment::on(store, settings))
    }

    /// With its database at format level 3, at which streams may have bundles.
    pub fn upgraded(settings: &[(&str, &str)]) -> Self {
        let rig = Self::start(settings);
        let stream = rig.project.stream("raising", json!({}));
        stream.raise_level();
        rig.project.delete(&stream.path("")).expect(204);
        rig
    }

    pub fn with_members(count: usize) -> Self {
        Self::on(Mongod::replica_set_of(count), |store| Deployment::on(store, &[]))
    }

    /// With another build of Keylane than the one under test.
    pub fn of_program(program: &Path) -> Self {
        Self::of_program_with(program, &[])
    }

    pub fn of_program_with(program: &Path, settings: &[(&str, &str)]) -> Self {
        Self::on(vec![Mongod::replica_set()], |store| Deployment::of_program(program, store, settings))
    }

    /// Reaches its MongoDB only through a link that adds this much to each round trip. It may have another build.
    pub fn behind_a_link(added: Duration, program: Option<&Path>) -> (Self, Link) {
        let mongod = Mongod::replica_set();
        let address = mongod.uri().trim_start_matches("mongodb://").trim_end_matches('/').parse();
        let link = Link::to(address.expect("a URI with one address"), added);
        let deployment = match (Store::mongodb(&link.uri()), program) {
            (store, Some(program)) => Deployment::of_program(program, store, &[]),
            (store, None) => Deployment::on(store, &[]),
        };
        (Self::of(vec![mongod], deployment), link)
    }

    fn on(members: Vec<Mongod>, deploy: impl FnOnce(Store) -> Deployment) -> Self {
        let deployment = deploy(Store::mongodb(&members[0].uri()));
        Self::of(members, deployment)
    }

    fn of(members: Vec<Mongod>, deployment: Deployment) -> Self {
        let project = deployment.project();
        let endpoint = Endpoint { address: deployment.broker.address().into(), api_key: project.api_key.clone() };
        Self { project, endpoint, deployment, members }
    }

    /// One more on the same MongoDB, with these environment variables.
    pub fn another_broker(&self, settings: &[(&str, &str)]) -> Node {
        let mut command = self.deployment.store.broker_command();
        command.env("KEYLANE_ADMIN_TOKEN", ADMIN_TOKEN).envs(settings.iter().copied());
        Node::ready(command)
    }

    /// A new stream with these settings, and a subscription of the same name.
    pub fn queue(&self, name: &str, settings: Value) -> Queue {
        self.queue_with(name, settings, json!({}))
    }

    pub fn queue_with(&self, name: &str, stream: Value, mut subscription: Value) -> Queue {
        let stream = self.project.stream(name, stream);
        subscription["max_in_flight"] = json!(MAX_IN_FLIGHT);
        Queue { endpoint: self.endpoint.clone(), subscription: stream.subscribe(name, subscription), stream }
    }

    pub fn meter(&self) -> Meter {
        let Deployment { broker, worker, .. } = &self.deployment;
        let worker = worker.iter().map(|worker| worker.process.id());
        self.database_meter().with("broker", [broker.process.id()]).with("worker", worker)
    }

    pub fn database_meter(&self) -> Meter {
        Meter::new().with("database", self.members.iter().map(|member| member.process.id()))
    }

    pub fn resident_mib(&self) -> f64 {
        self.deployment.broker.process.resident_bytes() as f64 / MIB
    }
}

pub struct Queue {
    pub endpoint: Endpoint,
    pub stream: Stream,
    pub subscription: Subscription,
}

impl Queue {
    /// The same queue, with every call sent to this broker.
    pub fn through(&self, broker: &Node) -> Self {
        let client = broker.client().with_token(&self.endpoint.api_key);
        Self {
            endpoint: Endpoint { address: broker.address().into(), ..self.endpoint.clone() },
            stream: self.stream.through(client.clone()),
            subscription: self.subscription.through(client),
        }
    }

    pub fn fill(&self, traffic: &Traffic) {
        load::fill(&self.endpoint, &self.stream, traffic);
    }

    pub fn drain(&self, traffic: &Traffic, crew: Crew) -> Outcome {
        load::drain(&self.endpoint, &self.subscription, traffic, crew)
    }
}

pub fn subscribe(stream: &Stream, name: &str, start: &str) -> Subscription {
    stream.subscribe(name, json!({"start": start, "max_in_flight": MAX_IN_FLIGHT}))
}
