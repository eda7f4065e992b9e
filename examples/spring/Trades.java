import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import javax.jms.Connection;
import javax.jms.JMSSecurityException;
import javax.jms.Message;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

/** Sends six trades, and books them on two threads. */
public final class Trades {
    private static final int CONNECT_SECONDS = 10;
    private static final int RECEIVE_SECONDS = 30;

    private Trades() {}

    public static void main(String[] arguments) throws InterruptedException {
        String url = arguments.length > 0 ? arguments[0] : "tcp://localhost:61616";
        var factory = new ActiveMQConnectionFactory(url);
        requireBroker(factory, url.replaceAll("\\?[^,)]*", "")); // options may hold a password
        var template = new JmsTemplate(factory);
        for (String order : List.of("buy 100", "sell 40", "sell 60")) {
            for (String stock : List.of("ARM", "IBM")) {
                template.send("trades", session -> {
                    Message message = session.createTextMessage(order);
                    message.setStringProperty("JMSXGroupID", stock);
                    return message;
                });
            }
        }

        var unbooked = new CountDownLatch(6);
        var container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory);
        container.setDestinationName("trades");
        container.setConcurrentConsumers(2);
        // A trade whose listener throws is rolled back, and comes again before the next of its stock.
        container.setSessionTransacted(true);
        container.setMessageListener((SessionAwareMessageListener<TextMessage>) (message, session) -> {
            System.out.println(message.getStringProperty("JMSXGroupID") + ": " + message.getText());
            unbooked.countDown();
        });
        container.afterPropertiesSet();
        container.start();
        if (!unbooked.await(RECEIVE_SECONDS, TimeUnit.SECONDS)) {
            exit("some trades have not come. Has the broker stopped, or does another program read `trades`?");
        }
        container.shutdown();
    }

    /** Connects on a thread of its own, because with a failover URL the client would try for ever. */
    private static void requireBroker(ActiveMQConnectionFactory factory, String address) throws InterruptedException {
        var attempt = new FutureTask<Void>(() -> {
            Connection connection = factory.createConnection();
            connection.start();
            connection.close();
            return null;
        });
        new Thread(attempt).start();
        try {
            attempt.get(CONNECT_SECONDS, TimeUnit.SECONDS);
        } catch (ExecutionException | TimeoutException error) {
            if (error.getCause() instanceof JMSSecurityException) {
                exit("the broker at " + address + " refused the login. Add ?jms.userName=U&jms.password=P to the URL.");
            }
            exit("no broker at " + address + ". Start one with `lanemq`, or give its OpenWire URL as the argument.");
        }
    }

    private static void exit(String message) {
        System.err.println(message);
        System.exit(1);
    }
}
