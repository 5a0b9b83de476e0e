//! A client of `admin.listener`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::support::PATIENCE;
use crate::support::broker::Broker;

#[derive(Clone)]
pub struct Web {
    pub address: SocketAddr,
    headers: BTreeMap<&'static str, String>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

/// Values by name and labels, as they are written.
pub type Series = BTreeMap<String, f64>;

impl Web {
    pub fn of(broker: &mut Broker) -> Web {
        Web::in_log(&broker.process().stderr()).expect("the log names the address")
    }

    pub fn in_log(log: &str) -> Option<Web> {
        let url = log.split_once("/metrics are at ")?.1;
        let address = url.split_once("://")?.1.split(['\n', '"']).next()?;
        Some(Web::at(address.parse().unwrap()))
    }

    pub fn at(address: SocketAddr) -> Web {
        let headers = [
            ("host", address.to_string()),
            ("connection", "close".into()),
        ]
        .into();
        Web { address, headers }
    }

    pub fn with(&self, name: &'static str, value: &str) -> Web {
        let mut web = self.clone();
        web.headers.insert(name, value.into());
        web
    }

    pub fn as_user(&self, user: &str, password: &str) -> Web {
        let pair = STANDARD.encode(format!("{user}:{password}"));
        self.with("authorization", &format!("Basic {pair}"))
    }

    pub fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// `None` if the connection ends with no answer.
    pub fn send(&self, mut stream: impl Read + Write, method: &str, path: &str) -> Option<Answer> {
        let mut request = format!("{method} {path} HTTP/1.1\r\n");
        for (name, value) in &self.headers {
            request += &format!("{name}: {value}\r\n");
        }
        let mut response = Vec::new();
        // A broker that refuses a request may reset the connection after its answer.
        let _ = stream.write_all((request + "\r\n").as_bytes());
        let _ = stream.read_to_end(&mut response);
        let (head, body) = str::from_utf8(&response).ok()?.split_once("\r\n\r\n")?;
        Some(Answer {
            status: head.split(' ').nth(1)?.parse().unwrap(),
            head: head.into(),
            body: body.into(),
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.send(self.connect(), "GET", path).expect("an answer")
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> String {
        let answer = self.get(path);
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(path)).unwrap()
    }

    /// One field of each row of a page.
    #[track_caller]
    pub fn column(&self, path: &str, field: &str) -> Value {
        let page = self.json(path);
        let rows = page["rows"].as_array().unwrap().iter();
        rows.map(|row| row.pointer(field).cloned()).collect()
    }

    #[track_caller]
    pub fn series(&self) -> Series {
        let text = self.text("/metrics");
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let pairs = lines.map(|line| line.rsplit_once(' ').unwrap());
        let pairs = pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap()));
        pairs.collect()
    }
}

/// Over all labels.
pub fn total(series: &Series, name: &str) -> f64 {
    let is_of = |(key, _): &(&String, &f64)| key.split('{').next() == Some(name);
    series.iter().filter(is_of).map(|(_, value)| value).sum()
}
