import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;

/** Writes to an outbox on PostgreSQL, in the caller's transaction. It needs only JDBC. */
public final class Outbox {
  /** What became of a message. A duplicate's ID was already stored, so nothing was added. */
  public record Receipt(String id, boolean duplicate) {}

  /** An ID is stored with another topic or key. */
  public static final class ConflictException extends SQLException {
    private static final long serialVersionUID = 1;

    ConflictException(SQLException cause) {
      super(cause.getMessage(), cause.getSQLState(), cause);
    }
  }

  /** The connection commits each statement by itself. */
  public static final class NoTransactionException extends IllegalStateException {
    private static final long serialVersionUID = 1;

    NoTransactionException() {
      super("no transaction is open; call setAutoCommit(false) first");
    }
  }

  private static final String UNIQUE_VIOLATION = "23505";

  private final String enqueueSql;
  private final String cancelSql;
  private final String markSeenSql;

  /** Takes the names of an outbox and an inbox on the connections' search path. */
  public Outbox(String outbox, String inbox) {
    enqueueSql = "SELECT id, duplicate FROM " + quote(outbox + "_enqueue")
        + "(?, ?, ?, jsonb_object(?, ?), ?, ?::timestamptz, ?)";
    cancelSql = "SELECT " + quote(outbox + "_cancel") + "(?)";
    markSeenSql = "INSERT INTO " + quote(inbox) + " (id, topic, payload, state, published_at, expires_at)"
        + " VALUES (?, 'outbox.seen', '', 'published', now(), now() + interval '7 days')"
        + " ON CONFLICT (id) DO NOTHING";
  }

  /**
   * Adds the messages to the transaction, in order. After a {@link ConflictException} none has been
   * added, and the transaction is still usable. After any other SQLException, roll back.
   */
  public List<Receipt> enqueue(Connection tx, List<Message> messages) throws SQLException {
    requireTransaction(tx);
    // Only an ID of the caller's can conflict, which would abort the whole transaction.
    Savepoint before = messages.stream().anyMatch(m -> m.id() != null) ? tx.setSavepoint() : null;
    List<Receipt> receipts = new ArrayList<>();
    try (PreparedStatement call = tx.prepareStatement(enqueueSql)) {
      for (Message message : messages) {
        receipts.add(enqueue(tx, call, message));
      }
    } catch (SQLException e) {
      if (before == null || !UNIQUE_VIOLATION.equals(e.getSQLState())) {
        throw e;
      }
      tx.rollback(before);
      tx.releaseSavepoint(before);
      throw new ConflictException(e);
    }
    if (before != null) {
      tx.releaseSavepoint(before);
    }
    return receipts;
  }

  private static Receipt enqueue(Connection tx, PreparedStatement call, Message message) throws SQLException {
    Object[] names = message.headers().keySet().toArray();
    Object[] values = message.headers().values().toArray();
    Instant time = message.deliverAfter();
    call.setString(1, message.topic());
    call.setBytes(2, message.payload());
    call.setString(3, message.key());
    call.setArray(4, tx.createArrayOf("text", names));
    call.setArray(5, tx.createArrayOf("text", values));
    call.setInt(6, message.priority());
    call.setObject(7, time == null ? null : time.atOffset(ZoneOffset.UTC));
    call.setString(8, message.id());
    try (ResultSet row = call.executeQuery()) {
      row.next();
      return new Receipt(row.getString("id"), row.getBoolean("duplicate"));
    }
  }

  /** Takes scheduled messages back. Returns cancelled, too_late or not_found for each ID. */
  public List<String> cancel(Connection tx, List<String> ids) throws SQLException {
    requireTransaction(tx);
    Map<String, String> outcomes = new HashMap<>();
    try (PreparedStatement call = tx.prepareStatement(cancelSql)) {
      for (String id : new LinkedHashSet<>(ids)) {
        call.setString(1, id);
        try (ResultSet row = call.executeQuery()) {
          row.next();
          outcomes.put(id, row.getString(1));
        }
      }
    }
    return ids.stream().map(outcomes::get).toList();
  }

  /** Records a delivery's Outbox-Id, and returns whether it was seen before. If so, skip the work. */
  public boolean markSeen(Connection tx, String id) throws SQLException {
    requireTransaction(tx);
    try (PreparedStatement insert = tx.prepareStatement(markSeenSql)) {
      insert.setString(1, id);
      return insert.executeUpdate() == 0;
    }
  }

  private static void requireTransaction(Connection tx) throws SQLException {
    if (tx.getAutoCommit()) {
      throw new NoTransactionException();
    }
  }

  private static String quote(String name) {
    return '"' + name.replace("\"", "\"\"") + '"';
  }
}
