import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes to the topic `orders`, or reads it, and prints the partition of each record that is acknowledged or read.
 * It takes the bootstrap addresses, `produce` or `consume`, and then any settings as KEY=VALUE.
 */
public final class Steady {
    private Steady() {}

    public static void main(String[] arguments) throws InterruptedException {
        Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", arguments[0], "group.id", "java"));
        for (String setting : List.of(arguments).subList(2, arguments.length)) {
            config.put(setting.split("=")[0], setting.split("=")[1]);
        }
        if (arguments[1].equals("consume")) {
            try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
                consumer.subscribe(List.of("orders"));
                while (true) {
                    consumer.poll(Duration.ofMillis(100)).forEach(record -> System.out.println(record.partition()));
                }
            }
        }
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            for (int number = 0; ; number++) {
                producer.send(new ProducerRecord<>("orders", Integer.toString(number), "java"), (written, error) -> {
                    if (error == null) {
                        System.out.println(written.partition());
                    }
                });
                Thread.sleep(20);
            }
        }
    }
}
