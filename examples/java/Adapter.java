import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** Lets {@code evtoutbox conform --producer} drive {@link Outbox}. */
public final class Adapter {
  private static final Outbox OUTBOX = new Outbox(System.getenv("EVTOUTBOX_TABLE"), System.getenv("EVTOUTBOX_INBOX"));

  private Adapter() {}

  public static void main(String[] args) throws IOException, SQLException {
    ObjectMapper json = new ObjectMapper();
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    PrintStream replies = new PrintStream(System.out, true, UTF_8);
    try (Connection db = connect(URI.create(System.getenv("EVTOUTBOX_STORE")))) {
      for (String line; (line = requests.readLine()) != null; ) {
        JsonNode request = json.readTree(line);
        String end = request.get("transaction").asText();
        db.setAutoCommit(end.equals("none"));
        List<Map<String, Object>> results = new ArrayList<>();
        for (JsonNode call : request.get("calls")) {
          results.add(run(db, call));
        }
        if (end.equals("commit")) {
          db.commit();
        } else if (end.equals("rollback")) {
          db.rollback();
        }
        replies.println(json.writeValueAsString(Map.of("results", results)));
      }
    }
  }

  private static Map<String, Object> run(Connection db, JsonNode call) throws SQLException {
    try {
      if (call.has("mark_seen")) {
        return Map.of("first", !OUTBOX.markSeen(db, call.get("mark_seen").asText()));
      }
      if (call.has("cancel")) {
        List<String> ids = new ArrayList<>();
        call.get("cancel").forEach(id -> ids.add(id.asText()));
        return Map.of("outcomes", OUTBOX.cancel(db, ids));
      }
      List<Message> messages = new ArrayList<>();
      call.get("enqueue").forEach(fields -> messages.add(message(fields)));
      return Map.of("receipts", OUTBOX.enqueue(db, messages));
    } catch (Message.InvalidException e) {
      return Map.of("error", "invalid", "field", e.field);
    } catch (Outbox.ConflictException e) {
      return Map.of("error", "conflict");
    } catch (Outbox.NoTransactionException e) {
      return Map.of("error", "no_transaction");
    }
  }

  private static Message message(JsonNode fields) {
    Map<String, String> headers = new HashMap<>();
    fields.path("headers").properties().forEach(header -> headers.put(header.getKey(), header.getValue().asText()));
    String text = fields.path("payload_text").textValue();
    String time = fields.path("deliver_after").textValue();
    return new Message(
        fields.path("id").textValue(),
        fields.path("topic").textValue(),
        fields.path("key").textValue(),
        text == null ? HexFormat.of().parseHex(fields.get("payload_hex").asText()) : text.getBytes(UTF_8),
        headers,
        fields.path("priority").intValue(),
        time == null ? null : OffsetDateTime.parse(time).toInstant());
  }

  /** JDBC takes the user and password apart from the URL. */
  private static Connection connect(URI store) throws SQLException {
    String[] login = Objects.requireNonNullElse(store.getUserInfo(), System.getProperty("user.name")).split(":", 2);
    String url = "jdbc:postgresql://" + store.getRawAuthority().replaceFirst(".*@", "") + store.getRawPath()
        + "?" + Objects.requireNonNullElse(store.getRawQuery(), "");
    Connection db = DriverManager.getConnection(url, login[0], login.length > 1 ? login[1] : null);
    String schema = System.getenv("EVTOUTBOX_SCHEMA");
    if (schema != null) {
      db.setSchema(schema);
    }
    return db;
  }
}
