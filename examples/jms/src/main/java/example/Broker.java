package example;

import jakarta.jms.JMSContext;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The only code here that is not plain JMS. */
final class Broker {
    private static final String DEFAULT_URL = "amqp://127.0.0.1:5672";

    private Broker() {}

    /** Connects to the URL in the first argument, or else to a broker on this machine. */
    static JMSContext connect(String[] args, int sessionMode) {
        String url = args.length > 0 ? args[0] : DEFAULT_URL;
        return new JmsConnectionFactory(url).createContext(sessionMode);
    }
}
