use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{self, KeySize};
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::sasl::{Exchange, Step};
use super::scram::{self, Greeting, Prover, ScramError};
use super::token::{KeySet, TokenError};
use super::users::{Directory, initial_user};
use crate::config::{Config, Mechanism, Secret};
use crate::metadata::ScramMechanism::{self, Sha256};
use crate::metadata::ScramUsers;

#[test]
fn both_sides_of_scram_give_the_example_of_rfc_7677() {
    let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    let salted = scram::salted_password(Sha256, b"pencil", &salt, 4096);
    let stored = scram::credential(Sha256, &salted, salt, 4096);
    assert!(scram::is_password(Sha256, &stored, b"pencil"));
    assert!(!scram::is_password(Sha256, &stored, b"pen"));

    let (greeting, prover) = Prover::greet(Sha256, "user", "rOprNGfwEbeRWgbNEkqO");
    let greeting = Greeting::parse(&greeting).unwrap();
    let (challenge, verifier) =
        greeting.challenge(Sha256, stored.clone(), "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    let (answer, expected) = prover.prove(b"pencil", &challenge).unwrap();
    assert!(answer.ends_with(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    let proof = verifier.finish(&answer).unwrap();
    assert_eq!(proof, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    assert_eq!(expected.check(&proof), Ok(()));
    assert_eq!(expected.check(b"v=AAAA"), Err(ScramError::WrongBroker));

    let (_, replayed_to) = greeting.challenge(Sha256, stored, "another");
    assert!(replayed_to.finish(&answer).is_err());
}

#[test]
fn a_login_passes_whole_and_fails_with_any_byte_of_it_changed() {
    let (name, password) = ("a=b,ü", Secret::new("pässword".into()));
    let directory = Directory::new(Some((name.into(), initial_user(&password, [1, 2]))), b"");
    let stored = ScramUsers::new();
    for scram in ScramMechanism::ALL {
        let mechanism = Mechanism::Scram(scram);
        let (greeting, prover) = Prover::greet(scram, name, "nonce");
        let Ok(Step::Challenge(challenge)) =
            Exchange::new(&mechanism, &directory, 7).step(&greeting, &stored)
        else {
            panic!("no challenge");
        };
        let answer = prover
            .prove(password.expose().as_bytes(), &challenge)
            .unwrap()
            .0;
        let passes = |messages: &[u8]| {
            let mut exchange = Exchange::new(&mechanism, &directory, 7);
            let (first, second) = messages.split_at(greeting.len());
            let step = exchange
                .step(first, &stored)
                .and_then(|_| exchange.step(second, &stored));
            matches!(step, Ok(Step::Accepted { user, .. }) if user == name)
        };
        let messages = [&greeting[..], &answer].concat();
        assert!(passes(&messages));
        for at in 0..messages.len() {
            for byte in [0, b',', b'=', b'y', 0xff] {
                let mut changed = messages.clone();
                changed[at] = byte;
                assert!(changed == messages || !passes(&changed), "{byte} at {at}");
            }
        }
    }
}

#[test]
fn a_token_needs_a_public_keys_signature_and_the_right_claims() {
    const NOW: i64 = 1_000_000;
    let config = Config::with(&[
        "listeners=SASL_PLAINTEXT://127.0.0.1:0",
        "sasl.enabled.mechanisms=OAUTHBEARER",
        "sasl.oauthbearer.jwks.endpoint.url=file:///unread",
        "sasl.oauthbearer.expected.issuer=issuer",
        "sasl.oauthbearer.expected.audience=brokers, others",
    ]);
    let Mechanism::OAuthBearer(rules) = &config.sasl.offers[0].mechanism else {
        unreachable!();
    };
    let pair = rsa::KeyPair::generate(KeySize::Rsa2048).unwrap();
    let public = rsa::PublicKeyComponents::<Vec<u8>>::from(pair.public_key());
    let (n, e) = (BASE64.encode(public.n), BASE64.encode(public.e));
    let keys = json!({"keys": [
        {"kty": "unheard-of"},
        {"kty": "oct", "kid": "shared", "k": "c2VjcmV0"},
        {"kty": "RSA", "kid": "sealing", "use": "enc", "n": n, "e": e},
        {"kty": "RSA", "kid": "main", "alg": "RS256", "n": n, "e": e},
    ]});
    let keys = KeySet::parse(&keys.to_string()).unwrap();
    let token = |changes: &Value| {
        let mut header = json!({"alg": "RS256", "kid": "main"});
        let mut claims =
            json!({"sub": "orders", "iss": "issuer", "aud": "brokers", "exp": NOW + 60});
        for (key, value) in changes.as_object().unwrap() {
            let is_header = ["alg", "kid", "crit"].contains(&key.as_str());
            let part = if is_header { &mut header } else { &mut claims };
            part[key] = value.clone();
            part.as_object_mut().unwrap().retain(|_, it| !it.is_null());
        }
        let signed = [header, claims]
            .map(|it| BASE64.encode(it.to_string()))
            .join(".");
        let mut signature = vec![0; pair.public_modulus_len()];
        let random = SystemRandom::new();
        (pair.sign(
            &RSA_PKCS1_SHA256,
            &random,
            signed.as_bytes(),
            &mut signature,
        ))
        .unwrap();
        format!("{signed}.{}", BASE64.encode(signature))
    };
    for (changes, expected) in [
        (json!({}), Ok(60)),
        (
            json!({"kid": null, "aud": ["x", "others"], "nbf": NOW + 30}),
            Ok(60),
        ),
        (json!({"exp": NOW - 10}), Ok(20)),
        (json!({"exp": NOW - 30}), Err(TokenError::Expired)),
        (json!({"exp": -1e300}), Err(TokenError::Expired)),
        (json!({"exp": null}), Err(TokenError::Expired)),
        (json!({"exp": "never"}), Err(TokenError::Malformed)),
        (json!({"nbf": NOW + 31}), Err(TokenError::Early)),
        (json!({"iss": "other"}), Err(TokenError::Issuer)),
        (json!({"iss": null}), Err(TokenError::Issuer)),
        (json!({"aud": ["x"]}), Err(TokenError::Audience)),
        (json!({"aud": null}), Err(TokenError::Audience)),
        (json!({"sub": " "}), Err(TokenError::Subject)),
        (json!({"alg": "none"}), Err(TokenError::Algorithm)),
        (
            json!({"alg": "HS256", "kid": "shared"}),
            Err(TokenError::Algorithm),
        ),
        (json!({"alg": "RS512"}), Err(TokenError::UnknownKey)),
        (json!({"kid": "sealing"}), Err(TokenError::UnknownKey)),
        (json!({"crit": ["b64"]}), Err(TokenError::Malformed)),
    ] {
        let lifetime = keys
            .verify(&token(&changes), rules, NOW * 1000)
            .map(|it| it.lifetime);
        assert_eq!(lifetime, expected.map(Duration::from_secs), "{changes}");
    }
    let [own, admins] = [json!({}), json!({"sub": "admin"})].map(|changes| token(&changes));
    let forged = [
        admins.rsplit_once('.').unwrap().0,
        own.rsplit_once('.').unwrap().1,
    ]
    .join(".");
    assert_eq!(
        keys.verify(&forged, rules, NOW * 1000),
        Err(TokenError::Signature)
    );

    let mut no_audience = (**rules).clone();
    no_audience.audiences.clear();
    assert_eq!(
        keys.verify(&own, &no_audience, NOW * 1000),
        Err(TokenError::Audience)
    );
}
