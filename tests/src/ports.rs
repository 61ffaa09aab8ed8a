//! Addresses for servers that cannot pick a port by themselves.

use std::net::{SocketAddr, TcpListener};

/// They differ, since all are held until the last is found.
pub fn free_addresses<const N: usize>(host: &str) -> [SocketAddr; N] {
    let listeners = [(); N].map(|()| TcpListener::bind((host, 0)).expect("a free port"));
    listeners.each_ref().map(|listener| listener.local_addr().expect("a bound socket"))
}
