import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import javax.jms.BytesMessage;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.JMSSecurityException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.ResourceAllocationException;
import javax.jms.Session;
import javax.jms.TextMessage;
import javax.jms.TransactionRolledBackException;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;

/** Usage: Main COMMAND URL [WORD...]. Drives ActiveMQ's own client, and fails if a check does. */
public final class Main {
    static boolean isActiveMq;

    private Main() {}

    public static void main(String[] words) {
        try {
            String url = words[1];
            switch (words[0]) {
                case "common" -> common(url.equals("activemq") ? startActiveMq() : url);
                case "send" -> send(url, words[2]);
                case "receive" -> receive(url, words[2], Integer.parseInt(words[3]));
                case "refusals" -> refusals(url);
                case "prepare" -> Recovery.prepare(url);
                case "end" -> Recovery.end(url);
                case "steady" -> Steady.run(url);
                case "recover" -> Recovery.recover(url, words[2]);
                case "manage" -> Recovery.underManager(url, words[2], words[3]);
                case "strangers" -> Recovery.strangers(url);
                default -> throw new IllegalArgumentException(words[0]);
            }
        } catch (Exception | AssertionError error) {
            error.printStackTrace();
            System.exit(1);
        }
        // The client's threads would keep the process alive.
        System.exit(0);
    }

    private static String startActiveMq() throws Exception {
        isActiveMq = true;
        var broker = new BrokerService();
        broker.setPersistent(false);
        broker.setUseJmx(false);
        broker.setUseShutdownHook(false);
        var connector = broker.addConnector("tcp://127.0.0.1:0");
        broker.start();
        return "tcp://127.0.0.1:" + connector.getConnectUri().getPort();
    }

    private static void common(String url) throws ReflectiveOperationException {
        for (Class<?> scenarios : List.of(Common.class, Habits.class, Branches.class)) {
            for (Method scenario : scenarios.getDeclaredMethods()) {
                if (Modifier.isPublic(scenario.getModifiers())) {
                    scenario.invoke(scenarios.getDeclaredConstructors()[0].newInstance(url, scenario.getName()));
                    System.out.println(scenario.getName());
                }
            }
        }
    }

    private static void send(String url, String kind) throws JMSException {
        try (Client client = new Client(new ActiveMQConnectionFactory(url))) {
            Message message = client.session.createTextMessage("k\u00f6p 5 \u2713");
            if (kind.equals("map")) {
                MapMessage map = client.session.createMapMessage();
                map.setShort("count", (short) 5);
                map.setString("stock", "\ud83d\ude00");
                message = map;
            }
            message.setJMSReplyTo(new ActiveMQQueue("answers"));
            message.setJMSCorrelationID("c-1");
            var properties = Map.of("JMSXGroupID", "IBM \u00e9", "desk", "eu", "note", "a b", "content-type", "text/plain");
            for (var property : properties.entrySet()) {
                message.setStringProperty(property.getKey(), property.getValue());
            }
            client.session.createProducer(new ActiveMQQueue("orders")).send(message, DeliveryMode.PERSISTENT, 7, 599_000);
        }
    }

    /** Prints a line once it has subscribed, and then each message as the query of a URL. */
    private static void receive(String url, String from, int count) throws JMSException {
        try (Client client = new Client(new ActiveMQConnectionFactory(url))) {
            Destination source = ActiveMQDestination.createDestination(from, ActiveMQDestination.QUEUE_TYPE);
            MessageConsumer consumer = client.session.createConsumer(source);
            System.out.println("subscribed");
            for (int number = 0; number < count; number++) {
                System.out.println(describe((ActiveMQMessage) Client.next(consumer)).entrySet().stream()
                        .map(field -> field.getKey() + "=" + URLEncoder.encode("" + field.getValue(), StandardCharsets.UTF_8))
                        .collect(Collectors.joining("&")));
            }
        }
    }

    private static Map<String, Object> describe(ActiveMQMessage message) throws JMSException {
        var fields = new TreeMap<String, Object>();
        for (Object name : Collections.list((java.util.Enumeration<?>) message.getAllPropertyNames())) {
            fields.put((String) name, message.getObjectProperty((String) name));
        }
        fields.put("JMSDestination", message.getJMSDestination());
        if (message instanceof TextMessage text) {
            fields.put("text", text.getText());
        } else if (message instanceof BytesMessage bytes) {
            byte[] body = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(body);
            fields.put("bytes", new String(body, StandardCharsets.UTF_8));
        } else if (message instanceof MapMessage map) {
            for (Object name : Collections.list((java.util.Enumeration<?>) map.getMapNames())) {
                Object value = map.getObject((String) name);
                fields.put("map." + name, value.getClass().getSimpleName() + " " + value);
            }
        }
        return fields;
    }

    /** The broker has the user "ann", who may use the queues "a*". Each holds one message of at most 1 MiB. */
    private static void refusals(String url) throws JMSException {
        Client.refused(JMSSecurityException.class, "", () -> new Client(new ActiveMQConnectionFactory("ann", "wrong", url)));
        var factory = new ActiveMQConnectionFactory("ann", "secret", url);
        factory.setUseCompression(true);
        try (Client client = new Client(factory)) {
            Session session = client.session;
            Client.refused(JMSSecurityException.class, "not allowed", () -> session.createProducer(new ActiveMQQueue("b")));
            var causes = Map.of(
                    "b", "not allowed", "a,b", "not allowed", "a?consumer.retroactive=true", "retroactive", "a.*", "wildcards");
            causes.forEach((name, cause) ->
                    Client.refused(JMSException.class, cause, () -> session.createConsumer(new ActiveMQQueue(name))));
            var queue = new ActiveMQQueue("a");
            Client.refused(JMSException.class, "message_size", () -> {
                client.send(queue, "x".repeat(50 << 20));
                return null;
            });
            client.send(queue, "fits");
            Client.refused(ResourceAllocationException.class, "full", () -> {
                client.send(queue, "surplus");
                return null;
            });
        }
        try (Client client = new Client(factory, Session.SESSION_TRANSACTED)) {
            client.send(new ActiveMQQueue("a2"), "fine");
            client.send(new ActiveMQQueue("a"), "surplus");
            Client.refused(TransactionRolledBackException.class, "full", () -> {
                client.session.commit();
                return null;
            });
            Client.same("ann", Client.next(client.session.createConsumer(new ActiveMQQueue("a"))).getStringProperty("JMSXUserID"));
        }
    }
}
