import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.serialization.StringSerializer;

/** Logs Kafka's Java client in with each mechanism. The command and its lines are in ../README.md. */
public final class Logins {
    private static final String SECURITY = "org.apache.kafka.common.security.";

    private Logins() {}

    public static void main(String[] args) {
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", args[2]);
        for (String login : List.of(args).subList(3, args.length)) {
            new Thread(() -> System.out.println(login + " " + attempt(args, login.split(":")))).start();
        }
    }

    private static String attempt(String[] args, String[] login) {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", args[0], "security.protocol", "SASL_SSL",
                "ssl.truststore.type", "PEM", "ssl.truststore.location", args[1], "sasl.mechanism", login[0]));
        String jaas = switch (login[0]) {
            case "PLAIN" -> "plain.PlainLoginModule required username=\"%s\" password=\"%s\";";
            case "OAUTHBEARER" -> "oauthbearer.OAuthBearerLoginModule required clientId=\"%s\" clientSecret=\"%s\";";
            default -> "scram.ScramLoginModule required username=\"%s\" password=\"%s\";";
        };
        settings.put("sasl.jaas.config", SECURITY + jaas.formatted(login[1], login[2]));
        if (login[0].equals("OAUTHBEARER")) {
            settings.put("sasl.login.callback.handler.class", SECURITY + "oauthbearer.OAuthBearerLoginCallbackHandler");
            settings.put("sasl.oauthbearer.token.endpoint.url", args[2]);
        }
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int sent = 0; sent < 20; sent++) {
                producer.send(new ProducerRecord<>(login[1], "")).get();
                Thread.sleep(200);
            }
            return "accepted";
        } catch (ExecutionException | InterruptedException error) {
            return error.getCause() instanceof SaslAuthenticationException ? "refused" : error.toString();
        }
    }
}
