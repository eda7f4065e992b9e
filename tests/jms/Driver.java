import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Hashtable;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageListener;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.Topic;
import javax.jms.TransactionRolledBackException;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/**
 * A JMS application that a test drives. Each line of input is a command, with tabs between its words, and is answered
 * by a line "ok" or "error". Listeners write a line "handled" or "failed" for each message.
 */
public final class Driver {
    private static final Map<String, Client> CLIENTS = new ConcurrentHashMap<>();
    /** How often listeners are still to throw, by a message's body. */
    private static final Map<String, Integer> FAILURES = new ConcurrentHashMap<>();

    private Driver() {}

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            List<String> words = List.of(line.split("\t"));
            try {
                System.out.println("ok " + run(words.get(0), words.get(1), words.subList(2, words.size())));
            } catch (Exception error) {
                error.printStackTrace();
                System.out.println("error " + encode(error));
            }
        }
        // Open connections would keep the process alive after its test.
        System.exit(0);
    }

    private static String run(String command, String name, List<String> words) throws Exception {
        switch (command) {
            case "connect" -> CLIENTS.put(name, new Client(name, words.get(0), Integer.parseInt(words.get(1))));
            case "fail" -> FAILURES.put(name, Integer.valueOf(words.get(0)));
            case "spring" -> spring(name, words.get(0), words.get(1), Long.parseLong(words.get(2)));
            default -> {
                return CLIENTS.get(name).run(command, words);
            }
        }
        return "";
    }

    private static ConnectionFactory factory(String url) throws NamingException {
        var settings = new Hashtable<String, String>();
        settings.put(Context.INITIAL_CONTEXT_FACTORY, "org.apache.qpid.jms.jndi.JmsInitialContextFactory");
        settings.put("connectionfactory.broker", url);
        return (ConnectionFactory) new InitialContext(settings).lookup("broker");
    }

    private static void spring(String queue, String url, String concurrency, long workMillis) throws NamingException {
        MessageListener listener = message -> work(Thread.currentThread().getName(), message, workMillis);
        var container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory(url));
        container.setDestinationName(queue);
        container.setSessionTransacted(true);
        container.setConcurrency(concurrency);
        container.setMessageListener(listener);
        container.afterPropertiesSet();
        container.start();
    }

    private static void work(String worker, Message message, long millis) {
        try {
            Thread.sleep(millis);
            String body = ((TextMessage) message).getText();
            boolean fails = FAILURES.merge(body, -1, Integer::sum) >= 0;
            System.out.println((fails ? "failed " : "handled ") + describe(worker, message));
            if (fails) {
                throw new IllegalArgumentException("the test wants " + body + " to fail");
            }
        } catch (JMSException | InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    /** As the query of a URL, in which a property's key is its type, a colon and its name. */
    private static String describe(String worker, Message message) throws JMSException {
        var fields = new ArrayList<String>();
        fields.add("worker=" + encode(worker));
        fields.add("body=" + encode(((TextMessage) message).getText()));
        fields.add("redelivered=" + message.getJMSRedelivered());
        fields.add("expiration=" + message.getJMSExpiration());
        for (var names = message.getPropertyNames(); names.hasMoreElements(); ) {
            String name = (String) names.nextElement();
            Object value = message.getObjectProperty(name);
            fields.add(value.getClass().getSimpleName() + ":" + encode(name) + "=" + encode(value));
        }
        return String.join("&", fields);
    }

    private static String encode(Object value) {
        return URLEncoder.encode(value.toString(), StandardCharsets.UTF_8);
    }

    /** A connection with one session. */
    private static final class Client {
        private final String name;
        private final Connection connection;
        private final Session session;
        private MessageConsumer consumer;
        private Message last;
        private FutureTask<Integer> producing;
        private volatile boolean enough;

        Client(String name, String url, int mode) throws JMSException, NamingException {
            this.name = name;
            connection = factory(url).createConnection();
            session = connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
            connection.start();
        }

        String run(String command, List<String> words) throws Exception {
            switch (command) {
                case "consume" -> consumer = session.createConsumer(session.createQueue(words.get(0)));
                case "subscribe" ->
                    consumer = session.createDurableSubscriber(session.createTopic(words.get(0)), words.get(1));
                // This is JMS 2.0, which Qpid JMS has and Debian's API lacks.
                case "share" -> consumer = (MessageConsumer) Session.class
                        .getMethod("createSharedDurableConsumer", Topic.class, String.class)
                        .invoke(session, session.createTopic(words.get(0)), words.get(1));
                case "listen" ->
                    consumer.setMessageListener(message -> work(name, message, Long.parseLong(words.get(0))));
                case "receive" -> {
                    Message next = consumer.receive(Long.parseLong(words.get(0)));
                    last = next == null ? last : next;
                    return next == null ? "" : describe(name, next);
                }
                case "send" -> send(words.get(0), compose(words.get(1), words.subList(2, words.size())));
                case "forward" -> send(words.get(0), last);
                case "acknowledge" -> last.acknowledge();
                case "commit" -> session.commit();
                case "rollback" -> session.rollback();
                case "close-consumer" -> consumer.close();
                case "close-session" -> session.close();
                case "close-connection" -> connection.close();
                case "produce" -> producing = inBackground(() -> produce(session.createQueue(words.get(0))));
                case "finish" -> {
                    enough = true;
                    return producing.get().toString();
                }
                default -> throw new IllegalArgumentException(command);
            }
            return "";
        }

        private Message compose(String body, List<String> properties) throws JMSException {
            Message message = session.createTextMessage(body);
            for (int at = 0; at < properties.size(); at += 2) {
                message.setStringProperty(properties.get(at), properties.get(at + 1));
            }
            return message;
        }

        private void send(String queue, Message message) throws JMSException {
            MessageProducer producer = session.createProducer(session.createQueue(queue));
            producer.send(message);
            producer.close();
        }

        /** Commits numbered messages, and counts them. It takes a rollback at its word, and sends again. */
        private int produce(Destination queue) throws JMSException, InterruptedException {
            MessageProducer producer = session.createProducer(queue);
            int committed = 0;
            while (true) {
                try {
                    producer.send(session.createTextMessage(name + "/" + committed));
                    session.commit();
                    committed++;
                    if (enough) {
                        return committed;
                    }
                } catch (TransactionRolledBackException rolledBack) {
                    System.err.println(name + "/" + committed + " is sent again: " + rolledBack);
                    // Without a connection every commit fails at once, and this would spin.
                    Thread.sleep(10);
                }
            }
        }

        private static <T> FutureTask<T> inBackground(Callable<T> work) {
            var task = new FutureTask<>(work);
            new Thread(task).start();
            return task;
        }
    }
}
