//! The DLQ as the core sees it: exact counts by signature. The letters themselves live in the store.

use keylane_model::{Label, Position, Time};
use serde::{Deserialize, Serialize};

use super::{Effect, Stage, Subscription, stream::Context};
use crate::{
    journal::{Applied, Broken, History, LetterRef, Stamp, text_hash},
    queue::Trouble,
};

/// An effect is written whole, and each letter that it removes may take the rewriting of a bundle.
const EFFECT_LETTERS: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadGroup {
    pub signature: Label,
    pub count: u64,
    /// No letter in the group is older.
    pub oldest_at: Time,
}

/// A message on its way to the DLQ.
#[derive(Clone, Debug, PartialEq)]
pub struct Dying {
    /// The record that was leased.
    pub position: Position,
    pub signature: Label,
    pub attempts: u32,
    pub history: History,
    /// The fact that made it a dead letter, and its time.
    pub died: Position,
    pub at: Time,
}

impl Subscription {
    pub fn dead_groups(&self) -> impl Iterator<Item = &DeadGroup> {
        self.dead.values()
    }

    /// The group whose oldest letter expires first, and when.
    pub fn next_letter_expiry(&self) -> Option<(Time, u64)> {
        let retention = self.settings().dead_letter_retention;
        self.dead.iter().map(|(signature, group)| (group.oldest_at + retention, *signature)).min()
    }

    pub(super) fn on_dead_lettered(
        &mut self,
        position: Position,
        signature: &Label,
        trouble: Trouble,
        context: &mut Context,
    ) {
        let (signature, at) = (signature.clone(), context.now);
        let group = self.dead.entry(text_hash(signature.as_str()));
        group.or_insert_with(|| DeadGroup { signature: signature.clone(), count: 0, oldest_at: at }).count += 1;
        self.dead_letters += 1;
        let Trouble { attempts_used: attempts, history } = trouble;
        let dying = Dying { position, signature, attempts, history, died: context.position, at };
        context.effects.push(Effect::DeadLettered(self.id, Box::new(dying)));
    }

    pub(super) fn on_letters_removed(
        &mut self,
        letters: &[LetterRef],
        stamp: Option<&Stamp>,
        context: Context,
    ) -> Applied {
        let by_job = stamp.is_some_and(|stamp| self.place_of_job(stamp.number) == Some(0));
        for letter in letters {
            let group = self.dead.get_mut(&letter.signature).ok_or(Broken("no such dead letter"))?;
            group.count -= 1;
            self.dead_letters -= 1;
            self.staleness.on_letter_removed(letter);
            if group.count == 0 {
                self.dead.remove(&letter.signature);
            }
        }
        if let Some(last) = letters.last().filter(|_| by_job) {
            let job = self.running_job()?;
            job.count += letters.len() as u64;
            job.stage = Stage::Letters { next: last.position.next() };
        }
        context.effects.extend(letters.chunks(EFFECT_LETTERS).map(|it| Effect::LettersRemoved(self.id, it.to_vec())));
        Ok(())
    }
}
