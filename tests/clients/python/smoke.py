"""The smoke test of kafka-python. The commands and line formats are in ../README.md."""

import sys
from itertools import islice

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.admin import ConfigResource, ConfigResourceType

PARTITIONS, RECORDS = 3, 30


def use(brokers, admin, name):
    admin.create_topics({name: {"num_partitions": PARTITIONS}}, wait_for_metadata=True)
    admin.alter_configs(
        [ConfigResource(ConfigResourceType.TOPIC, name, {"retention.ms": "3600000"})]
    )

    producer = KafkaProducer(bootstrap_servers=brokers, compression_type="gzip")
    sends = [
        producer.send(name, key=b"key-%d" % n, value=b"value-%d" % n, partition=n % PARTITIONS)
        for n in range(RECORDS)
    ]
    for send in sends:
        send.get()
    producer.close()

    consumer = KafkaConsumer(
        name, bootstrap_servers=brokers, group_id=name, auto_offset_reset="earliest"
    )
    for record in islice(consumer, RECORDS):
        print("record", record.partition, record.offset, record.key.decode(), record.value.decode())
    group = admin.describe_groups([name])[name]
    print("group", group["group_state"], len(group["members"]))
    consumer.commit()
    consumer.close()

    for place, committed in admin.list_group_offsets(name)[name].items():
        print("committed", place.partition, committed.offset)
    for listed in admin.list_groups():
        print("listed", listed["group_id"])
    settings = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    partitions = admin.describe_topics([name])[0]["partitions"]
    print("topic", len(partitions), settings["topic"][name]["retention.ms"]["value"])


def delete(_, admin, name):
    admin.delete_groups([name])
    admin.delete_topics([name])


def main(bootstrap, command, name):
    brokers = bootstrap.split(",")
    admin = KafkaAdminClient(bootstrap_servers=brokers)
    {"use": use, "delete": delete}[command](brokers, admin, name)
    admin.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
