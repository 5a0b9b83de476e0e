//! An issuer of bearer tokens on loopback: its keys at `/keys`, and tokens at `/token`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::{PATIENCE, now_ms};

pub const AUDIENCE: &str = "brokers";
pub const NAME: &str = "tests";

pub struct Key {
    id: String,
    pair: EcdsaKeyPair,
}

impl Key {
    pub fn new(id: &str) -> Key {
        Key {
            id: id.to_owned(),
            pair: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(),
        }
    }

    pub fn jwks(&self) -> String {
        let (x, y) = self.pair.public_key().as_ref()[1..].split_at(32);
        let (x, y) = (BASE64.encode(x), BASE64.encode(y));
        json!({"keys": [{"kty": "EC", "crv": "P-256", "kid": self.id, "x": x, "y": y}]}).to_string()
    }

    /// A token that ends `seconds` from now.
    pub fn token(&self, subject: &str, seconds: i64) -> String {
        let end = now_ms() / 1000 + seconds;
        let claims = json!({"sub": subject, "iss": NAME, "aud": AUDIENCE, "iat": end.min(now_ms() / 1000) - 1, "exp": end});
        let encode = |part: Value| BASE64.encode(part.to_string());
        let header = json!({"alg": "ES256", "kid": self.id});
        let signed = format!("{}.{}", encode(header), encode(claims));
        let signature = self.pair.sign(&SystemRandom::new(), signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(signature.unwrap()))
    }
}

pub struct State {
    pub key: Mutex<Key>,
    pub is_down: AtomicBool,
    pub key_requests: AtomicUsize,
    is_dropped: AtomicBool,
}

pub struct Issuer {
    pub state: Arc<State>,
    address: SocketAddr,
    scheme: &'static str,
}

impl Issuer {
    pub fn start() -> Issuer {
        Issuer::behind("http", |socket| socket)
    }

    /// `wrap` gives what speaks the scheme on an accepted socket.
    pub fn behind<S: Read + Write>(
        scheme: &'static str,
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) -> Issuer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(State {
            key: Key::new("first").into(),
            is_down: false.into(),
            key_requests: 0.into(),
            is_dropped: false.into(),
        });
        let (address, own) = (listener.local_addr().unwrap(), state.clone());
        thread::spawn(move || {
            let sockets = listener.incoming().flatten();
            for socket in sockets.take_while(|_| !own.is_dropped.load(SeqCst)) {
                socket.set_read_timeout(Some(PATIENCE)).unwrap();
                own.serve(wrap(socket));
            }
        });
        Issuer {
            state,
            address,
            scheme,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}/{path}", self.scheme, self.address)
    }

    /// What makes a broker trust it.
    pub fn settings(&self) -> [String; 3] {
        [
            format!("sasl.oauthbearer.jwks.endpoint.url={}", self.url("keys")),
            format!("sasl.oauthbearer.expected.issuer={NAME}"),
            format!("sasl.oauthbearer.expected.audience={AUDIENCE}"),
        ]
    }

    pub fn token(&self, subject: &str, seconds: i64) -> String {
        self.state.key.lock().unwrap().token(subject, seconds)
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        drop(TcpStream::connect(self.address));
    }
}

impl State {
    fn serve(&self, stream: impl Read + Write) -> Option<()> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut pairs = head.iter().filter_map(|line| line.split_once(": "));
            Some(pairs.find(|pair| pair.0.eq_ignore_ascii_case(name))?.1)
        };
        let length = header("content-length").map_or(0, |text| text.parse().unwrap());
        reader.read_exact(&mut vec![0; length]).ok()?;
        let body = if head.first()?.starts_with("GET /keys ") {
            self.key_requests.fetch_add(1, SeqCst);
            self.key.lock().unwrap().jwks()
        } else {
            let pair = BASE64_STANDARD.decode(header("authorization")?.strip_prefix("Basic ")?);
            self.grant(str::from_utf8(&pair.ok()?).ok()?.split_once(':')?)
        };
        let status = match self.is_down.load(SeqCst) {
            true => "503 Service Unavailable",
            false => "200 OK",
        };
        let (mut stream, length) = (reader.into_inner(), body.len());
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {length}\r\nConnection: close"
        );
        stream
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())
            .ok()?;
        stream.flush().ok()
    }

    /// The client's secret chooses the fault that its token has, if any.
    fn grant(&self, (client, secret): (&str, &str)) -> String {
        let key = self.key.lock().unwrap();
        let token = match secret {
            "wrong" => Key::new(&key.id).token(client, 3600),
            "expired" => key.token(client, -3600),
            _ => key.token(client, 3600),
        };
        json!({"access_token": token, "expires_in": 3600}).to_string()
    }
}
