//! A link that can be slowed or cut.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

/// Passes connections from a loopback port of its own to another. Changes apply to open connections too.
pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    sockets: Vec<TcpStream>,
    delay: Duration,
    bytes_per_second: Option<u32>,
    bytes_until_cut: Option<usize>,
    keeps_hosts_open: bool,
    closed: bool,
}

impl Relay {
    pub fn to(host_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut locked = state.lock().unwrap();
                if locked.closed {
                    return;
                }
                let Ok(host) = TcpStream::connect(("127.0.0.1", host_port)) else { continue };
                carry(&client, &host, true, state.clone());
                carry(&host, &client, false, state.clone());
                locked.sockets.extend([client, host]);
            }
        });
        relay
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Adds half of this time in each direction.
    pub fn set_round_trip(&self, time: Duration) {
        self.state.lock().unwrap().delay = time / 2;
    }

    /// Limits each direction of each connection.
    pub fn set_speed(&self, bytes_per_second: u32) {
        self.state.lock().unwrap().bytes_per_second = Some(bytes_per_second);
    }

    /// Breaks the open connections. New ones work.
    pub fn cut(&self) {
        self.state.lock().unwrap().cut();
    }

    /// Breaks the open connections for the client alone, as when a router forgets them. The host hears nothing more.
    pub fn cut_for_the_client(&self) {
        let mut state = self.state.lock().unwrap();
        state.keeps_hosts_open = true;
        state.sockets.iter().step_by(2).for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }

    /// Cuts once this many more bytes have gone towards the host.
    pub fn cut_after(&self, bytes: usize) {
        self.state.lock().unwrap().bytes_until_cut = Some(bytes);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.state.lock().unwrap().closed = true;
        self.cut();
        // Wakes the listener, so that it sees `closed`.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl State {
    fn cut(&mut self) {
        self.bytes_until_cut = None;
        for socket in self.sockets.drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

/// One thread reads and one writes, so that a delay does not limit the speed.
fn carry(from: &TcpStream, to: &TcpStream, towards_host: bool, state: Arc<Mutex<State>>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let _ = to.set_nodelay(true);
    let (sender, receiver) = mpsc::sync_channel::<(Instant, Vec<u8>)>(256);
    thread::spawn(move || {
        let mut buffer = [0; 32 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if sender.send((Instant::now(), buffer[..length].to_vec())).is_err() {
                return;
            }
        }
    });
    thread::spawn(move || {
        for (read_at, mut bytes) in receiver {
            let mut locked = state.lock().unwrap();
            let (due, speed) = (read_at + locked.delay, locked.bytes_per_second);
            let last = locked.bytes_until_cut.as_mut().filter(|_| towards_host).is_some_and(|left| {
                bytes.truncate(*left);
                *left -= bytes.len();
                *left == 0
            });
            drop(locked);
            let on_the_wire = speed.map_or(Duration::ZERO, |speed| Duration::from_secs(bytes.len() as u64) / speed);
            thread::sleep(due.saturating_duration_since(Instant::now()) + on_the_wire);
            if to.write_all(&bytes).is_err() {
                break;
            }
            if last {
                state.lock().unwrap().cut();
            }
        }
        if !(towards_host && state.lock().unwrap().keeps_hosts_open) {
            let _ = to.shutdown(Shutdown::Both);
        }
    });
}
