import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Instant;
import java.util.HashSet;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;

/**
 * A message within the specification's limits. The ID, key and delivery time may be null, and the
 * database makes a missing ID.
 */
public record Message(
    String id, String topic, String key, byte[] payload, Map<String, String> headers, int priority, Instant deliverAfter) {

  /** A message is past a limit. */
  public static final class InvalidException extends IllegalArgumentException {
    private static final long serialVersionUID = 1;

    /** The field that is to blame. */
    public final String field;

    InvalidException(String field, String rule) {
      super("invalid message: " + field + " must " + rule);
      this.field = field;
    }
  }

  private static final int UUID_BYTES = 36;
  private static final Instant EARLIEST = Instant.parse("0001-01-01T00:00:00.001Z");
  private static final Instant LATEST = Instant.parse("9999-12-31T23:59:59.999Z");
  private static final Pattern HEADER_NAME = Pattern.compile("(?i)(?!outbox-)[a-z0-9!#$%&'*+.^_`|~-]+");

  // Cs is half of a surrogate pair, which UTF-8 cannot hold.
  private static final Pattern BAD_TEXT = Pattern.compile("[\\p{Cc}\\p{Cs}]|\\A | \\z");

  /** Throws an {@link InvalidException} for a message that is past a limit. */
  public Message {
    headers = Map.copyOf(headers);
    long size = (id == null ? UUID_BYTES : nameBytes("id", id))
        + nameBytes("topic", topic)
        + (key == null || key.isEmpty() ? 0 : nameBytes("key", key))
        + headerBytes(headers)
        + payload.length;
    require(size <= 960 * 1024, "payload", "leave the whole message within 960 KiB");
    require(priority == (short) priority, "priority", "be from -32768 to 32767");
    require(deliverAfter == null || !deliverAfter.isBefore(EARLIEST) && !deliverAfter.isAfter(LATEST),
        "deliverAfter", "lie in the years 1 to 9999");
  }

  /** Returns a message with a payload of text, such as JSON. */
  public static Message of(String topic, String key, String text) {
    // getBytes would turn half of a surrogate pair into a question mark.
    require(UTF_8.newEncoder().canEncode(text), "payload", "be text that UTF-8 can hold");
    return new Message(null, topic, key, text.getBytes(UTF_8), Map.of(), 0, null);
  }

  private static long headerBytes(Map<String, String> headers) {
    require(headers.size() <= 128, "headers", "have at most 128 entries");
    Set<String> names = new HashSet<>();
    long size = 0;
    for (Map.Entry<String, String> header : headers.entrySet()) {
      String name = header.getKey();
      require(HEADER_NAME.matcher(name).matches(), "headers", "have names that are HTTP tokens, and do not begin with Outbox-");
      require(names.add(name.toLowerCase(Locale.ROOT)), "headers", "have names that differ by more than case");
      size += name.length() + textBytes("headers", header.getValue());
    }
    require(size <= 32 * 1024, "headers", "hold at most 32 KiB");
    return size;
  }

  private static int nameBytes(String field, String text) {
    int size = textBytes(field, text);
    require(size >= 1 && size <= 255, field, "be 1 to 255 bytes long");
    return size;
  }

  private static int textBytes(String field, String text) {
    require(!BAD_TEXT.matcher(text).find(), field, "be text with no control characters and no space at either end");
    return text.getBytes(UTF_8).length;
  }

  private static void require(boolean holds, String field, String rule) {
    if (!holds) {
      throw new InvalidException(field, rule);
    }
  }
}
