import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The Java client of `paceline-bench kafka`. e2e/bench/src/versus/job.rs describes its arguments and commands. */
public final class Load {
    private static final Duration POLL = Duration.ofSeconds(1);

    private final Map<String, String> job;
    private final String topic;
    private final byte[] text;
    private final int valueBytes;
    private final int keys;
    private final int rate;
    private final AtomicLong sent = new AtomicLong();
    private final AtomicLong acknowledged = new AtomicLong();
    private final List<AtomicLong> readByGroup = new ArrayList<>();
    private final List<Long> latenciesMicros = new ArrayList<>();
    private final List<Thread> producers = new ArrayList<>();
    private volatile boolean finishing;
    private KafkaConsumer<byte[], byte[]> backlogConsumer;

    private Load(Map<String, String> job) throws Exception {
        this.job = job;
        topic = job.get("topic");
        text = Files.readAllBytes(Path.of(job.get("text")));
        valueBytes = number("value-bytes");
        keys = number("keys");
        rate = number("rate");
    }

    public static void main(String[] arguments) {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> exitOn(error));
        Map<String, String> job = new HashMap<>();
        for (String argument : arguments) {
            String[] pair = argument.substring("--".length()).split("=", 2);
            job.put(pair[0], pair[1]);
        }
        start(() -> new Load(job).run());
    }

    private interface Task {
        void run() throws Exception;
    }

    private static Thread start(Task task) {
        Thread thread = new Thread(() -> {
            try {
                task.run();
            } catch (Exception error) {
                exitOn(error);
            }
        });
        thread.start();
        return thread;
    }

    private static void exitOn(Throwable error) {
        if (error != null) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    private int number(String name) {
        return Integer.parseInt(job.get(name));
    }

    private void run() throws Exception {
        for (int index = 0; index < number("groups"); index++) {
            String group = topic + "-" + index;
            AtomicLong read = new AtomicLong();
            readByGroup.add(read);
            start(() -> consume(group, read));
        }
        for (int index = 0; index < number("producers"); index++) {
            String id = topic + "-" + index;
            producers.add(start(rate > 0 ? this::produceAtRate : () -> produceBursts(id)));
        }
        if (!producers.isEmpty()) {
            awaitDone(1);
        }
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String command = commands.readLine(); command != null; command = commands.readLine()) {
            System.out.println(answer(command.split(" ")));
        }
        Runtime.getRuntime().halt(0);
    }

    private String answer(String[] command) throws InterruptedException {
        switch (command[0]) {
            case "begin":
                synchronized (latenciesMicros) {
                    latenciesMicros.clear();
                }
                return counts();
            case "count":
                return counts();
            case "latencies":
                List<Long> copy;
                synchronized (latenciesMicros) {
                    copy = new ArrayList<>(latenciesMicros);
                }
                return copy.stream().map(String::valueOf).collect(Collectors.joining(" "));
            case "drain":
                return Long.toString(drain(Long.parseLong(command[1])));
            case "finish":
                finishing = true;
                for (Thread producer : producers) {
                    producer.join();
                }
                awaitDone(sent.get());
                return counts();
            default:
                throw new IllegalArgumentException("unknown command " + command[0]);
        }
    }

    private String counts() {
        return acknowledged.get() + " " + readByGroup.stream().mapToLong(AtomicLong::get).sum();
    }

    /** Waits until this many records are acknowledged, and read by every group. */
    private void awaitDone(long records) throws InterruptedException {
        while (acknowledged.get() < records || readByGroup.stream().anyMatch(read -> read.get() < records)) {
            Thread.sleep(1);
        }
    }

    private void recordLatency(long dueNanos) {
        long micros = (System.nanoTime() - dueNanos) / 1000;
        synchronized (latenciesMicros) {
            latenciesMicros.add(micros);
        }
    }

    private KafkaProducer<byte[], byte[]> producer(Map<String, Object> settings) {
        Map<String, Object> config = new HashMap<>(settings);
        config.put("bootstrap.servers", job.get("bootstrap"));
        config.put("acks", "all");
        config.put("compression.type", job.get("compression"));
        return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> settings) {
        Map<String, Object> config = new HashMap<>(settings);
        config.put("bootstrap.servers", job.get("bootstrap"));
        config.put("auto.offset.reset", "earliest");
        return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    private ProducerRecord<byte[], byte[]> nextRecord() {
        int from = (int) (sent.getAndIncrement() % (text.length / valueBytes)) * valueBytes;
        byte[] key = keys == 0 ? null : ByteBuffer.allocate(4).putInt(ThreadLocalRandom.current().nextInt(keys)).array();
        return new ProducerRecord<>(topic, key, Arrays.copyOfRange(text, from, from + valueBytes));
    }

    private void produceAtRate() {
        try (var producer = producer(Map.of("linger.ms", 0))) {
            producer.partitionsFor(topic);
            long startNanos = System.nanoTime();
            for (long index = 0; !finishing; index++) {
                long dueNanos = startNanos + index * 1_000_000_000 / rate;
                var record = nextRecord();
                ByteBuffer.wrap(record.value()).putLong(dueNanos);
                while (dueNanos - System.nanoTime() > 0) {
                    LockSupport.parkNanos(dueNanos - System.nanoTime());
                }
                producer.send(record, (written, error) -> {
                    exitOn(error);
                    if (readByGroup.isEmpty()) {
                        recordLatency(dueNanos);
                    }
                    acknowledged.incrementAndGet();
                });
            }
        }
    }

    private void produceBursts(String id) throws InterruptedException {
        int burst = number("burst");
        boolean transactional = Boolean.parseBoolean(job.get("transactional"));
        try (var producer = producer(transactional ? Map.of("transactional.id", id) : Map.of())) {
            if (transactional) {
                producer.initTransactions();
            }
            while (!finishing) {
                long earlier = acknowledged.get();
                var unanswered = new CountDownLatch(burst);
                if (transactional) {
                    producer.beginTransaction();
                }
                for (int index = 0; index < burst; index++) {
                    producer.send(nextRecord(), (written, error) -> {
                        exitOn(error);
                        unanswered.countDown();
                    });
                }
                if (transactional) {
                    producer.commitTransaction();
                }
                unanswered.await();
                acknowledged.addAndGet(burst);
                awaitDone(earlier);
            }
        }
    }

    private void consume(String group, AtomicLong read) {
        try (var consumer = consumer(Map.of("group.id", group))) {
            consumer.subscribe(List.of(topic));
            while (true) {
                var records = consumer.poll(POLL);
                for (var record : records) {
                    checkLength(record.value());
                    if (rate > 0) {
                        recordLatency(ByteBuffer.wrap(record.value()).getLong());
                    }
                }
                read.addAndGet(records.count());
            }
        }
    }

    private void checkLength(byte[] value) {
        if (value.length != valueBytes) {
            throw new IllegalStateException("read a value of " + value.length + " bytes, not " + valueBytes);
        }
    }

    private long drain(long records) {
        if (backlogConsumer == null) {
            // The last fetch of one pass would otherwise hold up the first of the next.
            backlogConsumer = consumer(Map.of("fetch.max.wait.ms", 10));
            var partitions = backlogConsumer.partitionsFor(topic).stream();
            backlogConsumer.assign(partitions.map(found -> new TopicPartition(topic, found.partition())).toList());
        }
        backlogConsumer.assignment().forEach(partition -> backlogConsumer.seek(partition, 0));
        long read = 0;
        while (read < records) {
            for (var record : backlogConsumer.poll(POLL)) {
                checkLength(record.value());
                read++;
            }
        }
        return read;
    }
}
