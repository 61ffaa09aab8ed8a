//! One keep-alive HTTP connection to a broker, with a write and usually one read a call.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use keylane_tests::PATIENCE;
use serde::Deserialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

const RETRY_PAUSE: Duration = Duration::from_millis(50);
const READ_BYTES: usize = 4096;

/// A broker, and an API key for it.
#[derive(Clone)]
pub struct Endpoint {
    pub address: String,
    pub api_key: String,
}

pub struct Connection<'a> {
    endpoint: &'a Endpoint,
    socket: TcpStream,
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl<'a> Connection<'a> {
    pub async fn open(endpoint: &'a Endpoint) -> Self {
        let socket = TcpStream::connect(&endpoint.address).await.expect("a connection; see `ulimit -n`");
        socket.set_nodelay(true).expect("a TCP socket");
        Self { endpoint, socket, request: Vec::new(), reply: Vec::new() }
    }

    pub async fn open_many(endpoint: &'a Endpoint, count: u64) -> Vec<Self> {
        let mut connections = Vec::new();
        for _ in 0..count {
            connections.push(Self::open(endpoint).await);
        }
        connections
    }

    pub async fn post<'b, T: Deserialize<'b>>(&'b mut self, path: &str, body: &str, expected: u16) -> T {
        let api_key = &self.endpoint.api_key;
        self.post_with(path, &[("authorization", format!("Bearer {api_key}"))], body, expected).await
    }

    /// Asks again when the broker says so, as a client would. The time that takes counts against it.
    pub async fn post_with<'b, T: Deserialize<'b>>(
        &'b mut self,
        path: &str,
        headers: &[(&str, String)],
        body: &str,
        expected: u16,
    ) -> T {
        let (address, length, started) = (&self.endpoint.address, body.len(), Instant::now());
        self.request.clear();
        // Writing to a vector cannot fail.
        _ = write!(self.request, "POST {path} HTTP/1.1\r\nhost: {address}\r\n");
        headers.iter().for_each(|(name, value)| _ = write!(self.request, "{name}: {value}\r\n"));
        _ = write!(self.request, "content-length: {length}\r\n\r\n{body}");
        let start = loop {
            let Ok((status, start)) = timeout(PATIENCE, self.exchange()).await else { panic!("{path} got no reply") };
            if status == expected {
                break start;
            }
            let problem = String::from_utf8_lossy(&self.reply[start..]).into_owned();
            let changed_nothing = matches!(status, 429 | 503) && !problem.contains(r#""outcome_unknown""#);
            assert!(changed_nothing && started.elapsed() < PATIENCE, "{path} answered {status} {problem:.600}");
            sleep(RETRY_PAUSE).await;
            // A broker that refuses a request before reading it closes the connection.
            self.socket = Self::open(self.endpoint).await.socket;
        };
        let text = str::from_utf8(&self.reply[start..]).expect("a UTF-8 reply");
        serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {path} answered {text:.600}"))
    }

    /// Answers the status, and where the body starts.
    async fn exchange(&mut self) -> (u16, usize) {
        self.socket.write_all(&self.request).await.expect("the broker takes the request");
        self.reply.clear();
        let start = loop {
            self.read(READ_BYTES).await;
            if let Some(end) = self.reply.windows(4).position(|bytes| bytes == b"\r\n\r\n") {
                break end + 4;
            }
        };
        let head = str::from_utf8(&self.reply[..start]).expect("headers in ASCII");
        let (status, length) = parse_head(head).unwrap_or_else(|| panic!("no status or length in {head}"));
        while self.reply.len() < start + length {
            self.read(start + length - self.reply.len()).await;
        }
        (status, start)
    }

    async fn read(&mut self, room: usize) {
        self.reply.reserve(room);
        let bytes = self.socket.read_buf(&mut self.reply).await.expect("the broker answers");
        assert!(bytes > 0, "the broker closed the connection");
    }
}

fn parse_head(head: &str) -> Option<(u16, usize)> {
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "))?;
    Some((head.split(' ').nth(1)?.parse().ok()?, length.parse().ok()?))
}
