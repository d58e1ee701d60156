import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes `java` to a topic ten times a second, and logs in with the client's own reader of token files.
 * It takes the bootstrap addresses, the topic, the token's file and the CA's file. Any error ends it.
 */
public final class TokenWriter {
    private TokenWriter() {}

    public static void main(String[] arguments) throws ExecutionException, InterruptedException {
        String token = "file://" + arguments[2];
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", token);
        Map<String, Object> config = Map.of(
            "bootstrap.servers", arguments[0],
            "security.protocol", "SASL_SSL",
            "ssl.truststore.type", "PEM",
            "ssl.truststore.location", arguments[3],
            "sasl.mechanism", "OAUTHBEARER",
            "sasl.jaas.config", "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;",
            "sasl.login.callback.handler.class", "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
            "sasl.oauthbearer.token.endpoint.url", token);
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            while (true) {
                producer.send(new ProducerRecord<>(arguments[1], "java")).get();
                Thread.sleep(100);
            }
        }
    }
}
