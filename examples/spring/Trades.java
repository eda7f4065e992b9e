import java.util.List;
import java.util.concurrent.CountDownLatch;
import javax.jms.Message;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

/** Sends six trades, and books them on two threads. */
public final class Trades {
    private Trades() {}

    public static void main(String[] arguments) throws InterruptedException {
        var factory = new ActiveMQConnectionFactory(arguments.length > 0 ? arguments[0] : "tcp://localhost:61616");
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
        unbooked.await();
        container.shutdown();
    }
}
