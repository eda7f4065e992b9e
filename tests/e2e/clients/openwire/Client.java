import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** A started connection with one session, and the checks that the scenarios share. */
final class Client implements AutoCloseable {
    static final long PATIENCE = 30_000;

    final Connection connection;
    final Session session;

    Client(ActiveMQConnectionFactory factory, int mode) throws JMSException {
        connection = factory.createConnection();
        connection.start();
        session = connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
    }

    Client(ActiveMQConnectionFactory factory) throws JMSException {
        this(factory, Session.AUTO_ACKNOWLEDGE);
    }

    void send(Destination to, Message message) throws JMSException {
        MessageProducer producer = session.createProducer(to);
        producer.send(message);
        producer.close();
    }

    /** Sends each word as a message. */
    void send(Destination to, String words) throws JMSException {
        for (String word : words.split(" ")) {
            send(to, session.createTextMessage(word));
        }
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(PATIENCE), "waited in vain for a message");
    }

    static String text(Message message) throws JMSException {
        return ((TextMessage) message).getText();
    }

    /** Receives one message for each word, and returns the last. A star marks one that must be redelivered. */
    static Message expect(MessageConsumer consumer, String words) throws JMSException {
        List<String> found = new ArrayList<>();
        Message last = null;
        while (found.size() < words.split(" ").length) {
            last = next(consumer);
            found.add(text(last) + (last.getJMSRedelivered() ? "*" : ""));
        }
        same(words, String.join(" ", found));
        return last;
    }

    static void same(Object expected, Object found) {
        if (!Objects.deepEquals(expected, found)) {
            throw new AssertionError("expected " + expected + " but found " + found);
        }
    }

    static void refused(Class<? extends Exception> kind, String cause, Callable<?> action) {
        try {
            action.call();
        } catch (Exception error) {
            if (kind.isInstance(error) && error.getMessage().contains(cause)) {
                return;
            }
            throw new AssertionError("expected " + kind + " about " + cause, error);
        }
        throw new AssertionError("expected " + kind + " about " + cause);
    }

    @Override
    public void close() throws JMSException {
        connection.close();
    }
}
