/** Tries a text that the protocol of conform does not send. */
public final class HalfPair {
  private HalfPair() {}

  public static void main(String[] args) {
    System.out.println(Message.of("t", null, "\ud83d\ude00").payload().length);
    try {
      Message.of("t", null, "\ud83d");
    } catch (Message.InvalidException e) {
      System.out.println(e.field);
    }
  }
}
