"""What the server named "guarded" has beside Tailrace's defaults: an authorizer and many ACLs."""

from pathlib import Path

from .generator import TOPIC
from .host import output_of

# Open only until it has ACLs, so that they can be created. All that the load touches has some.
SETTINGS = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
}
COUNT = 10_000
USERS = 10


def create(binary: Path, address: str) -> None:
    """Half are literal and half prefixed, with names of many lengths. Some cover the load."""
    command = [str(binary), "acl", "create", "--bootstrap", address, "--operation", "all"]
    users = ["ANONYMOUS", *(f"service-{number}" for number in range(1, USERS))]
    command += [word for user in users for word in ("--principal", user)]
    others = [f"{number}-{'x' * (number % 40)}" for number in range(COUNT // USERS // 2 - 1)]
    for own in (["--group", "*"], ["--prefixed", "--topic", TOPIC]):
        output_of([*command, *own, *(word for name in others for word in ("--topic", name))])
