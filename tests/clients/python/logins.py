"""Logs confluent-kafka in with each mechanism. The command and its lines are in ../README.md."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaError, Producer


def attempt(login):
    bootstrap, authority, token_url = sys.argv[1:4]
    mechanism, user, secret = login.split(":")
    errors, acknowledged = set(), []
    settings = {
        "bootstrap.servers": bootstrap,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": authority,
        "sasl.mechanism": mechanism,
        "error_cb": lambda error: errors.add(error.code()),
    }
    if mechanism == "OAUTHBEARER":
        settings |= {
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": token_url,
            "sasl.oauthbearer.client.id": user,
            "sasl.oauthbearer.client.secret": secret,
        }
    else:
        settings |= {"sasl.username": user, "sasl.password": secret}
    producer = Producer(settings)
    for _ in range(20):
        producer.produce(user, on_delivery=lambda error, _: acknowledged.append(not error))
        while producer.flush(0.1):
            if KafkaError._AUTHENTICATION in errors:
                return "refused"
        time.sleep(0.2)
    return "accepted" if all(acknowledged) else "failed"


if __name__ == "__main__":
    logins = sys.argv[4:]
    with ThreadPoolExecutor(len(logins)) as pool:
        for login, outcome in zip(logins, pool.map(attempt, logins), strict=True):
            print(login, outcome)
