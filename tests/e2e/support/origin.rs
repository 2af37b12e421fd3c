//! A web server on loopback, for runs to reach or not.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

/// Says `hello`, except that `/drip` sends dots until [`Origin::release`] and then `end`, and `/count` reads
/// until the client has closed its half and then says how much came.
#[derive(Clone)]
pub struct Origin {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
    released: Arc<AtomicBool>,
}

impl Origin {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self {
            port: listener.local_addr().unwrap().port(),
            heads: Arc::default(),
            released: Arc::default(),
        };
        let server = origin.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.answer(client));
            }
        });
        origin
    }

    /// The head of each request so far.
    pub fn seen(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    pub fn release(&self) {
        self.released.store(true, SeqCst);
    }

    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        let (mut reader, mut head) = (BufReader::new(client.try_clone()?), String::new());
        while reader.read_line(&mut head)? > 2 {}
        self.heads.lock().unwrap().push(head.clone());
        match head.split(' ').nth(1) {
            Some("/count") => write!(client, "{}", reader.read_to_end(&mut Vec::new())?),
            Some("/drip") => {
                client.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
                for _ in (0..1200).take_while(|_| !self.released.load(SeqCst)) {
                    client.write_all(b".")?;
                    thread::sleep(Duration::from_millis(50));
                }
                client.write_all(b"end")
            }
            _ => client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello"),
        }
    }
}

impl super::Site {
    /// The flag of a policy that allows `ok.test`, pins it and `no.test` to loopback, and goes on with `more`.
    pub fn allowing_ok(&self, more: &str) -> String {
        self.policy(format!("[network]\nallow = ['ok.test']\nhosts = {{ 'ok.test' = '127.0.0.1', 'no.test' = '127.0.0.1' }}\n{more}"))
    }
}
