import javax.jms.Message;
import javax.jms.Queue;
import javax.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;

/** For each line of its input it sends a few messages in one transaction, and receives just those in another. */
final class Steady {
    private static final Queue QUEUE = new ActiveMQQueue("steady-openwire");
    private static final int WINDOW = 8;

    private Steady() {}

    static void run(String url) throws Exception {
        try (Client client = new Client(new ActiveMQConnectionFactory(url), Session.SESSION_TRANSACTED)) {
            var consumer = client.session.createConsumer(QUEUE);
            for (int first = 0; System.in.read() >= 0; first += WINDOW) {
                for (int number = first; number < first + WINDOW; number++) {
                    Message message = client.session.createTextMessage(String.valueOf(number));
                    message.setStringProperty("JMSXGroupID", "g");
                    client.send(QUEUE, message);
                }
                client.session.commit();
                for (int number = first; number < first + WINDOW; number++) {
                    Client.same(String.valueOf(number), Client.text(Client.next(consumer)));
                }
                client.session.commit();
                System.out.println("done");
            }
        }
    }
}
