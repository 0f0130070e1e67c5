import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;

/** Saves an order and a message about it, in one transaction. The argument is a JDBC URL. */
public final class PlaceOrder {
  private PlaceOrder() {}

  public static void main(String[] args) throws SQLException {
    Outbox outbox = new Outbox("outbox", "inbox");
    try (Connection tx = DriverManager.getConnection(args[0]);
        Statement sql = tx.createStatement()) {
      sql.execute("CREATE TABLE IF NOT EXISTS orders (id bigint GENERATED ALWAYS AS IDENTITY, item text)");

      tx.setAutoCommit(false);
      ResultSet order = sql.executeQuery("INSERT INTO orders (item) VALUES ('tea') RETURNING id, row_to_json(orders)");
      order.next();
      Message placed = Message.of("orders.placed", "order-" + order.getLong(1), order.getString(2));
      String id = outbox.enqueue(tx, List.of(placed)).get(0).id();
      tx.commit();
      System.out.println("enqueued " + id);
    }
  }
}
