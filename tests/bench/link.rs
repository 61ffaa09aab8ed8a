//! A proxy on loopback that makes each round trip to MongoDB longer, as a link between zones does.
//!
//! It holds each request once, for the whole of the added time. A connection has one request in flight, so holding
//! it costs no bandwidth. Tokio's timers round up to a millisecond, so each connection has threads of its own. A
//! thread also wakes late, the more so on a busy machine, so it sleeps less by the recent mean of that lateness.

use std::{
    io::{self, BufReader, Read, Write},
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

/// About how many holds the lateness is a mean of.
const SMOOTHING: u32 = 16;
const READ_BYTES: usize = 64 << 10;

pub struct Link {
    address: SocketAddr,
    delay: Arc<Delay>,
    is_open: Arc<AtomicBool>,
}

impl Link {
    pub fn to(mongodb: SocketAddr, added: Duration) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let delay = Arc::new(Delay { added, holds: Mutex::default() });
        let link = Self { address, delay, is_open: Arc::new(AtomicBool::new(true)) };
        let (delay, is_open) = (link.delay.clone(), link.is_open.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| is_open.load(SeqCst)) {
                let Ok(server) = TcpStream::connect(mongodb) else { continue };
                let (client, server, delay) = (Arc::new(client), Arc::new(server), delay.clone());
                pump(client.clone(), server.clone(), move || delay.hold());
                pump(server, client, || {});
            }
        });
        link
    }

    /// Keeps a driver from going on to the address that the member gives for itself.
    pub fn uri(&self) -> String {
        format!("mongodb://{}/?directConnection=true", self.address)
    }

    /// How many requests it has passed on, and for how long it held them in all.
    pub fn held(&self) -> (u32, Duration) {
        let holds = self.delay.holds();
        (holds.count, holds.total)
    }
}

impl Drop for Link {
    /// Wakes the thread that accepts, which then ends.
    fn drop(&mut self) {
        self.is_open.store(false, SeqCst);
        _ = TcpStream::connect(self.address);
    }
}

struct Delay {
    added: Duration,
    holds: Mutex<Holds>,
}

#[derive(Default)]
struct Holds {
    count: u32,
    total: Duration,
    lateness: Duration,
}

impl Delay {
    fn hold(&self) {
        let (started, asked) = (Instant::now(), self.added.saturating_sub(self.holds().lateness));
        thread::sleep(asked);
        let (held, mut holds) = (started.elapsed(), self.holds());
        holds.count += 1;
        holds.total += held;
        // A stall of the whole machine is not made up for.
        holds.lateness = (holds.lateness * (SMOOTHING - 1) + held.saturating_sub(asked).min(self.added)) / SMOOTHING;
    }

    fn holds(&self) -> MutexGuard<'_, Holds> {
        self.holds.lock().expect("nothing failed")
    }
}

/// Passes whole messages on, until either side closes.
fn pump(from: Arc<TcpStream>, to: Arc<TcpStream>, hold: impl Fn() + Send + 'static) {
    thread::spawn(move || {
        to.set_nodelay(true).expect("a TCP socket");
        let (mut from, mut buffer) = (BufReader::with_capacity(READ_BYTES, &*from), Vec::new());
        while let Ok(message) = read_message(&mut from, &mut buffer) {
            hold();
            if (&*to).write_all(message).is_err() {
                break;
            }
        }
        // It may be closed already.
        _ = to.shutdown(Shutdown::Both);
    });
}

/// A message starts with its length.
fn read_message<'a>(from: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
    let mut head = [0; 4];
    from.read_exact(&mut head)?;
    let length = u32::from_le_bytes(head) as usize;
    buffer.resize(buffer.len().max(length), 0);
    buffer[..head.len()].copy_from_slice(&head);
    from.read_exact(&mut buffer[head.len()..length])?;
    Ok(&buffer[..length])
}
