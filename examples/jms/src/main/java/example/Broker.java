package example;

import jakarta.jms.JMSContext;
import jakarta.jms.JMSSecurityRuntimeException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;

/** The only code here that is not plain JMS. */
final class Broker {
    private static final String DEFAULT_URL = "amqp://127.0.0.1:5672";
    private static final int CONNECT_SECONDS = 10;

    private Broker() {}

    /** Connects to the URL in the first argument, or else to a broker on this machine. Exits if there is none. */
    static JMSContext connect(String[] args, int sessionMode) {
        String url = args.length > 0 ? args[0] : DEFAULT_URL;
        var factory = new JmsConnectionFactory(url);
        try {
            // On a thread of its own, because with a failover URL the client would try for ever.
            return CompletableFuture.supplyAsync(() -> open(factory, sessionMode))
                    .orTimeout(CONNECT_SECONDS, TimeUnit.SECONDS)
                    .join();
        } catch (CompletionException error) {
            String address = url.replaceAll("\\?[^,)]*", ""); // options may hold a password
            System.err.println(error.getCause() instanceof JMSSecurityRuntimeException
                    ? "the broker at " + address + " refused the login. Add ?jms.username=U&jms.password=P to the URL."
                    : "no broker at " + address + ". Start one with `lanemq`, or give its AMQP URL as the argument.");
            System.exit(1);
            throw error;
        }
    }

    private static JMSContext open(JmsConnectionFactory factory, int sessionMode) {
        JMSContext context = factory.createContext(sessionMode);
        // Only this waits for the broker's answer.
        context.start();
        return context;
    }
}
