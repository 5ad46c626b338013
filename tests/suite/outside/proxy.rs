//! Stands in front of an HTTP server, to fail requests or to catch one in flight.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::harness::wait_for;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mood {
    #[default]
    Open,
    /// Answers this many requests with 503.
    Failing(usize),
    /// Swallows the next request with this method and this in its first line, and then opens.
    Catching(&'static str, &'static str),
    /// Gives the next such request this status line, with any headers, and this body, and then opens.
    Answering(&'static str, &'static str, &'static str, &'static str),
}

pub struct Proxy {
    pub port: u16,
    mood: Arc<Mutex<Mood>>,
}

impl Proxy {
    pub fn start(server: u16) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), mood: Arc::default() };
        let mood = proxy.mood.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mood = mood.clone();
                std::thread::spawn(move || relay(client, server, &mood));
            }
        });
        proxy
    }

    pub fn set(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }

    pub fn wait_until_open(&self) {
        wait_for("the proxy's work to be done", || (*self.mood.lock().unwrap() == Mood::Open).then_some(()));
    }
}

fn relay(mut client: TcpStream, port: u16, mood: &Mutex<Mood>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port))?;
    let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..length]);
        let line = text.lines().next().filter(|line| line.ends_with("HTTP/1.1"));
        let mut mood = mood.lock().unwrap();
        match (*mood, line) {
            (Mood::Failing(count), Some(_)) => {
                *mood = if count > 1 { Mood::Failing(count - 1) } else { Mood::Open };
                client.write_all(b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")?;
            }
            (Mood::Catching(method, text), Some(line)) if line.starts_with(method) && line.contains(text) => {
                *mood = Mood::Open;
            }
            (Mood::Answering(method, text, head, body), Some(line))
                if line.starts_with(method) && line.contains(text) =>
            {
                *mood = Mood::Open;
                write!(client, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
            }
            _ => {
                drop(mood);
                server.write_all(&buffer[..length])?;
                continue;
            }
        }
        drop(mood);
        std::io::copy(&mut client, &mut std::io::sink())?;
    }
    server.shutdown(Shutdown::Both)
}
