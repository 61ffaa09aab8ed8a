//! The entries, chunks and windows that were written or read last. Only a scrub changes a message, and what that
//! takes out stays hidden for as long as the log could have had it.

use std::{
    collections::{VecDeque, hash_map::Entry as Slot},
    sync::Arc,
};

use foldhash::HashMap;
use keylane_lanes::{
    Entry,
    journal::{ChunkId, Content, Ending},
};
use keylane_model::{Seq, StreamId, SubscriptionId};
use parking_lot::Mutex;

use super::window::Window;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Address {
    Entry(StreamId, Seq),
    Chunk(StreamId, ChunkId),
    Window(StreamId, SubscriptionId),
}

#[derive(Clone)]
enum Item {
    Entry(Arc<Entry>),
    Chunk(Arc<[Content]>),
    Window(Arc<Mutex<Window>>),
}

impl Item {
    fn weight(&self) -> usize {
        match self {
            Self::Entry(entry) => entry.weight(),
            Self::Chunk(contents) => size_of_val(&**contents) + contents.iter().map(Content::weight).sum::<usize>(),
            Self::Window(window) => window.lock().weight(),
        }
    }
}

/// First in, first out: a queue reads each message about once, so recent use foretells nothing.
pub(crate) struct Cache {
    shelf: Mutex<Shelf>,
    limit: usize,
}

#[derive(Default)]
struct Shelf {
    items: HashMap<Address, Item>,
    by_age: VecDeque<(Address, usize)>,
    bytes: usize,
    /// The weights of the windows among them.
    windows: HashMap<Address, usize>,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { shelf: Mutex::default(), limit }
    }

    pub fn entry(&self, stream: StreamId, seq: Seq) -> Option<Arc<Entry>> {
        match self.shelf.lock().items.get(&Address::Entry(stream, seq))? {
            Item::Entry(entry) => Some(entry.clone()),
            _ => None,
        }
    }

    pub fn chunk(&self, stream: StreamId, chunk: ChunkId) -> Option<Arc<[Content]>> {
        match self.shelf.lock().items.get(&Address::Chunk(stream, chunk))? {
            Item::Chunk(contents) => Some(contents.clone()),
            _ => None,
        }
    }

    pub fn window(&self, stream: StreamId, subscription: SubscriptionId) -> Option<Arc<Mutex<Window>>> {
        match self.shelf.lock().items.get(&Address::Window(stream, subscription))? {
            Item::Window(window) => Some(window.clone()),
            _ => None,
        }
    }

    /// An equal share, or all that the other windows leave. An eighth of the cache is for what is published meanwhile,
    /// which would otherwise push them out at once.
    pub fn room_for_a_window(&self, stream: StreamId, subscription: SubscriptionId) -> usize {
        let (own, shelf, all) = (Address::Window(stream, subscription), self.shelf.lock(), self.limit / 8 * 7);
        let others = || shelf.windows.iter().filter(|(address, _)| **address != own).map(|(_, weight)| weight);
        all.saturating_sub(others().sum()).max(all / (others().count() + 1))
    }

    /// Tells a subscription's window, if it has one, of leases that were given back.
    pub fn expect_again(&self, stream: StreamId, subscription: SubscriptionId, endings: &[Ending]) {
        if let Some(window) = self.window(stream, subscription) {
            let room = self.room_for_a_window(stream, subscription);
            window.lock().note_nacked(endings, room);
        }
    }

    /// It counts as the newest item, with the weight that it has now. Only a pass adds messages to that.
    pub fn keep_window(&self, stream: StreamId, subscription: SubscriptionId, window: Arc<Mutex<Window>>) {
        let (address, mut shelf) = (Address::Window(stream, subscription), self.shelf.lock());
        if shelf.items.remove(&address).is_some()
            && let Some(place) = shelf.by_age.iter().rposition(|(other, _)| *other == address)
        {
            shelf.bytes -= shelf.by_age.remove(place).map_or(0, |(_, bytes)| bytes);
        }
        drop(shelf);
        self.keep(address, Item::Window(window));
    }

    /// Takes durable entries only.
    pub fn keep_entry(&self, stream: StreamId, entry: Arc<Entry>) {
        self.keep(Address::Entry(stream, entry.seq), Item::Entry(entry));
    }

    pub fn keep_chunk(&self, stream: StreamId, chunk: ChunkId, contents: Arc<[Content]>) {
        self.keep(Address::Chunk(stream, chunk), Item::Chunk(contents));
    }

    /// The newest item stays even if it alone is past the limit.
    fn keep(&self, address: Address, item: Item) {
        let bytes = item.weight();
        // Freed once the lock is released.
        let mut evicted = Vec::new();
        let mut shelf = self.shelf.lock();
        let Slot::Vacant(slot) = shelf.items.entry(address) else { return };
        slot.insert(item);
        shelf.bytes += bytes;
        while shelf.bytes > self.limit
            && let Some((oldest, weight)) = shelf.by_age.pop_front()
        {
            shelf.bytes -= weight;
            shelf.windows.remove(&oldest);
            evicted.push(shelf.items.remove(&oldest));
        }
        if matches!(address, Address::Window(..)) {
            shelf.windows.insert(address, bytes);
        }
        shelf.by_age.push_back((address, bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_has_an_equal_share_or_all_that_the_others_leave() {
        let weight = Window::default().weight();
        for (limit, shared) in [(2 * weight, 2 * weight / 8 * 7 / 2), (80 * weight, 69 * weight)] {
            let cache = Cache::new(limit);
            cache.keep_window(StreamId(1), SubscriptionId(1), Default::default());
            let rooms = [1, 2].map(|id| cache.room_for_a_window(StreamId(1), SubscriptionId(id)));
            assert_eq!(rooms, [limit / 8 * 7, shared]);
        }
    }

    #[test]
    fn the_oldest_items_make_room() {
        let entry = |seq| {
            Arc::new(Entry { seq, writer: 0, at: Default::default(), first_offset: 0, facts: vec![], about: vec![] })
        };
        let cache = Cache::new(2 * entry(0).weight());
        [1, 2, 2, 3].into_iter().for_each(|seq| cache.keep_entry(StreamId(1), entry(seq)));
        assert_eq!([1, 2, 3].map(|seq| cache.entry(StreamId(1), seq).is_some()), [false, true, true]);
        assert!(cache.entry(StreamId(2), 3).is_none());
    }
}
