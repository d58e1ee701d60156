"""Produces, consumes in a group and administers topics with aiokafka. Takes a bootstrap address."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

TOPIC = "aiokafka"
GROUP = "aiokafka-readers"


async def read(bootstrap: str, count: int) -> list[bytes]:
    async with AIOKafkaConsumer(
        TOPIC,
        bootstrap_servers=bootstrap,
        group_id=GROUP,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    ) as consumer:
        values = [(await consumer.getone()).value for _ in range(count)]
        await consumer.commit()
    return sorted(values)


async def write_and_read(bootstrap: str) -> None:
    values = [b"%03d" % number for number in range(100)]
    async with AIOKafkaProducer(bootstrap_servers=bootstrap, enable_idempotence=True) as producer:
        await asyncio.gather(*[await producer.send(TOPIC, key=value, value=value) for value in values])
    assert await read(bootstrap, 100) == values

    async with AIOKafkaProducer(bootstrap_servers=bootstrap, transactional_id=TOPIC) as producer:
        for value, end in [(b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)]:
            await producer.begin_transaction()
            await producer.send_and_wait(TOPIC, value=value, partition=0)
            await producer.send_offsets_to_transaction({TopicPartition(TOPIC, 0): len(value)}, "aiokafka-job")
            await end()
    assert await read(bootstrap, 1) == [b"committed"]


async def main(bootstrap: str) -> None:
    first = TopicPartition(TOPIC, 0)
    admin = AIOKafkaAdminClient(bootstrap_servers=bootstrap)
    await admin.start()
    await admin.create_topics([NewTopic(TOPIC, 2, 3)])
    await write_and_read(bootstrap)

    assert (GROUP, "consumer") in await admin.list_consumer_groups()
    while not (offsets := await admin.list_consumer_group_offsets("aiokafka-job")):
        await asyncio.sleep(0.05)
    assert offsets[first].offset == len(b"committed")
    assert await admin.delete_records({first: RecordsToDelete(before_offset=5)}) == {first: 5}

    await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, TOPIC, {"retention.ms": "86400123"})])
    while "86400123" not in str(await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, TOPIC)])):
        await asyncio.sleep(0.05)
    await admin.create_partitions({TOPIC: NewPartitions(3)})
    while len((await admin.describe_topics([TOPIC]))[0]["partitions"]) != 3:
        await asyncio.sleep(0.05)
    await admin.delete_topics([TOPIC])
    while TOPIC in await admin.list_topics():
        await asyncio.sleep(0.05)
    await admin.close()


if __name__ == "__main__":
    asyncio.run(asyncio.wait_for(main(sys.argv[1]), 100))
