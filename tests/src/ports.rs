//! Addresses for servers that cannot pick a port by themselves. `xtask` includes this file too.

use std::net::{SocketAddr, TcpListener, TcpStream};

/// Each is left in `TIME_WAIT`. For a minute the system then gives it to no socket that asks for any port, while a
/// server can still bind it by name, since servers set `SO_REUSEADDR`.
pub fn free_addresses<const N: usize>(host: &str) -> [SocketAddr; N] {
    [(); N].map(|()| {
        let listener = TcpListener::bind((host, 0)).expect("a free port");
        let address = listener.local_addr().expect("a bound socket");
        let _caller = TcpStream::connect(address).expect("a connection");
        // The side that closes first is the one that waits.
        drop(listener.accept().expect("a connection"));
        address
    })
}
