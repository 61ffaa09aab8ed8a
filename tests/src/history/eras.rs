//! Which value a setting may have had when. While a change is on its way, the old and the new are both possible.

use super::{FlowControl, History, Span};

/// Each value in turn, from the start of the call that set it to the end of the call that replaced it.
pub(super) struct Eras<T>(Vec<(Span, T)>);

impl<T: PartialEq> Eras<T> {
    pub fn of(history: &History, subscription: &str, setting: impl Fn(&FlowControl) -> T) -> Self {
        let mut changes: Vec<_> = history.changes.iter().filter(|change| change.subscription == subscription).collect();
        changes.sort_by_key(|change| change.span.start);
        let (mut eras, mut start, mut value) = (Vec::new(), 0, setting(&FlowControl::default()));
        for change in changes {
            let new = setting(&change.flow_control);
            if new != value {
                eras.push((Span { start, end: change.span.end }, value));
                (start, value) = (change.span.start, new);
            }
        }
        eras.push((Span { start, end: u64::MAX }, value));
        Self(eras)
    }

    /// The values that may have been in force at some time in `span`, each with the number of its era.
    pub fn during(&self, span: Span) -> impl Iterator<Item = (usize, &T)> {
        let overlaps = move |era: &Span| era.start <= span.end && span.start <= era.end;
        self.0.iter().enumerate().filter(move |(_, (era, _))| overlaps(era)).map(|(number, (_, value))| (number, value))
    }

    /// The value that was surely in force for all of `span`, with the number of its era.
    pub fn throughout(&self, span: Span) -> Option<(usize, &T)> {
        let mut possible = self.during(span);
        possible.next().filter(|_| possible.next().is_none())
    }
}
