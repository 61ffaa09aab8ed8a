//! What a broker knows of the others and of the catalog.

mod level;
mod membership;
mod meter;
mod mirror;
mod quotas;
mod subject;
mod suspicion;

pub(crate) use self::{
    level::Level,
    membership::{HOLD, Membership, Placement, Presence},
    meter::Meter,
    subject::Declared,
};
pub use self::{
    mirror::{Mirror, Mirrored},
    quotas::Meters,
    subject::Subject,
};
