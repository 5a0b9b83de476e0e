import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.errors.InvalidProducerEpochException;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Consume-transform-produce with Kafka's Java client. ../README.md says what it does and prints. */
public final class Transform {
    private Transform() {}

    public static void main(String[] args) throws IOException {
        String target = args[2];
        Map<String, Object> producing = Map.of("bootstrap.servers", args[0], "transactional.id", target);
        Map<String, Object> consuming = Map.of("bootstrap.servers", args[0], "group.id", target,
                "enable.auto.commit", false, "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        try (var producer = new KafkaProducer<>(producing, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(consuming, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            System.out.println("ready");
            consumer.subscribe(List.of(args[1]));
            int number = 0;
            while (true) {
                var records = consumer.poll(Duration.ofSeconds(1));
                if (!records.isEmpty()) {
                    boolean isHeld = System.in.available() > 0 && System.in.read() > 0;
                    String fate = isHeld ? "zombie" : number++ % 3 == 2 ? "aborted" : "kept";
                    transact(producer, consumer, records, target, fate);
                }
            }
        } catch (ProducerFencedException | InvalidProducerEpochException fenced) {
            System.out.println("fenced");
        }
    }

    private static void transact(KafkaProducer<String, String> producer, KafkaConsumer<String, String> consumer,
            ConsumerRecords<String, String> records, String target, String fate) throws IOException {
        producer.beginTransaction();
        try {
            for (var record : records) {
                producer.send(new ProducerRecord<>(target, record.partition(), null, record.value() + " " + fate));
            }
            producer.flush();
            producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
            if (fate.equals("zombie")) {
                System.out.println("holding");
                System.in.read();
            }
            if (!fate.equals("aborted")) {
                producer.commitTransaction();
                System.out.println("committed");
                return;
            }
        } catch (ProducerFencedException fenced) {
            throw fenced;
        } catch (KafkaException error) {
            // If the error cannot be mended by aborting, the abort throws too.
            error.printStackTrace();
        }
        producer.abortTransaction();
        records.partitions().forEach(one -> consumer.seek(one, records.records(one).get(0).offset()));
        System.out.println("aborted");
    }
}
