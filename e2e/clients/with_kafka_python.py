"""Produces, consumes in a group and administers topics with kafka-python. Takes a bootstrap address."""

import sys
import time
from collections.abc import Callable

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

TOPIC = "kafka-python"
GROUP = "kafka-python-readers"


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def read(bootstrap: str, count: int) -> list[bytes]:
    consumer = KafkaConsumer(
        TOPIC,
        bootstrap_servers=bootstrap,
        group_id=GROUP,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        consumer_timeout_ms=60_000,
    )
    values = [next(consumer).value for _ in range(count)]
    consumer.commit()
    consumer.close()
    return sorted(values)


def main(bootstrap: str) -> None:
    admin = KafkaAdminClient(bootstrap_servers=bootstrap)
    admin.create_topics({TOPIC: {"num_partitions": 2, "replication_factor": 3}})

    values = [b"%03d" % number for number in range(100)]
    producer = KafkaProducer(bootstrap_servers=bootstrap, compression_type="gzip")
    for sent in [producer.send(TOPIC, key=value, value=value) for value in values]:
        sent.get(60)
    producer.close()
    assert read(bootstrap, 100) == values

    producer = KafkaProducer(bootstrap_servers=bootstrap, transactional_id=TOPIC)
    producer.init_transactions()
    for value, end in [(b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.send(TOPIC, value=value, partition=0).get(60)
        end()
    producer.close()
    assert read(bootstrap, 1) == [b"committed"]

    assert GROUP in [group["group_id"] for group in admin.list_groups()]
    assert admin.describe_groups([GROUP])[GROUP]["group_state"] == "Empty"
    assert TopicPartition(TOPIC, 1) in admin.list_group_offsets(GROUP)[GROUP]
    admin.delete_groups([GROUP])
    assert GROUP not in [group["group_id"] for group in admin.list_groups()]

    admin.alter_configs([ConfigResource("TOPIC", TOPIC, {"retention.ms": "86400123"})])
    wait_until("the config", lambda: "86400123" in str(admin.describe_configs([ConfigResource("TOPIC", TOPIC)])))
    admin.create_partitions({TOPIC: 3})
    wait_until("the partition", lambda: len(admin.describe_topics([TOPIC])[0]["partitions"]) == 3)
    admin.delete_topics([TOPIC])
    wait_until("the deletion", lambda: TOPIC not in admin.list_topics())
    admin.close()


if __name__ == "__main__":
    main(sys.argv[1])
