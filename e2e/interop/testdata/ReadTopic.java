import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Prints a line for each record of a topic. It sends each key to a second topic of the same
 * size, to learn where Java's producer puts it. The arguments are the brokers and the two topics.
 */
public final class ReadTopic {
  private ReadTopic() {}

  public static void main(String[] args) throws Exception {
    Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
    try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
      List<TopicPartition> partitions =
          consumer.partitionsFor(args[1]).stream().map(p -> new TopicPartition(p.topic(), p.partition())).toList();
      consumer.assign(partitions);
      consumer.seekToBeginning(partitions);
      long left = consumer.endOffsets(partitions).values().stream().mapToLong(Long::longValue).sum();
      while (left > 0) {
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
          left--;
          int javas = producer.send(new ProducerRecord<>(args[2], record.key(), new byte[0])).get().partition();
          var names = new TreeSet<String>();
          for (Header header : record.headers()) {
            names.add(header.key());
          }
          String id = new String(record.headers().lastHeader("Outbox-Id").value(), StandardCharsets.UTF_8);
          System.out.printf("%s %d %d %d %s %s %s%n", id, record.partition(), javas, record.timestamp(),
              hex(record.key()), hex(record.value()), String.join(",", names));
        }
      }
    }
  }

  private static String hex(byte[] bytes) {
    return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
  }
}
