//! A scripted HTTP server on the loopback interface.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

use serde_json::Value;

pub(super) enum Script {
    /// Sends the text and closes the connection.
    Once(String),
    /// Sends the first text, then repeats the second until the client hangs up.
    Endless(String, String),
    Silence,
}

pub(super) struct Server {
    pub base_url: String,
    /// The head and the body of each request.
    pub requests: Receiver<(String, Value)>,
}

/// A response; more header lines may follow the status.
pub(super) fn response(status: &str, body: impl std::fmt::Display) -> String {
    format!("HTTP/1.1 {status}\r\nconnection: close\r\n\r\n{body}")
}

/// Serves one connection for each script.
pub(super) fn serve(scripts: Vec<Script>) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for script in scripts {
            let (mut stream, _) = listener.accept().unwrap();
            let _ = sender.send(read_request(&stream));
            let _ = play(script, &mut stream);
        }
    });
    Server { base_url, requests }
}

fn play(script: Script, stream: &mut TcpStream) -> std::io::Result<()> {
    match script {
        Script::Once(text) => stream.write_all(text.as_bytes()),
        Script::Endless(start, repeated) => {
            stream.write_all(start.as_bytes())?;
            loop {
                stream.write_all(repeated.as_bytes())?;
            }
        }
        Script::Silence => stream.read(&mut [0]).map(drop),
    }
}

fn read_request(stream: &TcpStream) -> (String, Value) {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head).unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    (head, serde_json::from_slice(&body).unwrap())
}
