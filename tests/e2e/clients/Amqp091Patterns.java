import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;

/** The patterns of RabbitMQ's programs. Its one argument is the broker's URL. */
public final class Amqp091Patterns {
    private static Connection connection;
    private static Channel sender;

    public static void main(String[] arguments) throws Exception {
        ConnectionFactory factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        try (Connection opened = factory.newConnection("patterns")) {
            connection = opened;
            sender = opened.createChannel();
            sender.confirmSelect();
            workQueue();
            exchange("fanout", "", List.of("kern.error", "app.error", "app.info"));
            exchange("direct", "app.info", List.of("app.info"));
            exchange("topic", "*.error", List.of("kern.error", "app.error"));
            rpc();
            confirms();
        }
        System.out.println("all passed");
    }

    private static void same(Object found, Object expected) {
        if (!expected.equals(found)) {
            throw new AssertionError(found + " is not " + expected);
        }
    }

    private static BlockingQueue<Delivery> consume(Channel channel, String queue, boolean autoAck) throws IOException {
        BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, autoAck, (tag, delivery) -> deliveries.add(delivery), tag -> {});
        return deliveries;
    }

    private static List<String> drain(String queue) throws IOException {
        List<String> bodies = new ArrayList<>();
        for (GetResponse message; (message = sender.basicGet(queue, true)) != null; ) {
            bodies.add(new String(message.getBody()));
        }
        return bodies;
    }

    private static void workQueue() throws Exception {
        sender.queueDeclare("tasks", true, false, false, Map.of("x-queue-type", "quorum", "x-message-ttl", 600_000));
        for (String body : List.of("a", "b")) {
            sender.basicPublish("", "tasks", MessageProperties.PERSISTENT_TEXT_PLAIN, body.getBytes());
        }
        sender.waitForConfirmsOrDie();
        try (Channel worker = connection.createChannel()) {
            worker.basicQos(1);
            BlockingQueue<Delivery> tasks = consume(worker, "tasks", false);
            Delivery first = tasks.take();
            same(sender.messageCount("tasks"), 1L);
            worker.basicAck(first.getEnvelope().getDeliveryTag(), false);
            same(new String(tasks.take().getBody()), "b");
        }
        same(drain("tasks"), List.of("b"));
    }

    private static void exchange(String type, String bindingKey, List<String> expected) throws IOException {
        sender.exchangeDeclare(type, type);
        String queue = sender.queueDeclare().getQueue();
        sender.queueBind(queue, type, bindingKey);
        for (String key : List.of("kern.error", "app.error", "app.info")) {
            sender.basicPublish(type, key, null, key.getBytes());
        }
        same(drain(queue), expected);
    }

    private static void rpc() throws Exception {
        Channel server = connection.createChannel();
        server.queueDeclare("rpc", false, false, false, null);
        BlockingQueue<Delivery> requests = consume(server, "rpc", true);
        BlockingQueue<Delivery> replies = consume(sender, "amq.rabbitmq.reply-to", true);
        Map<String, Object> headers = Map.of(
            "byte", (byte) -1, "short", (short) -2, "float", 0.5f, "decimal", new BigDecimal("1.25"), "time", new Date(1000));
        AMQP.BasicProperties asking =
            new AMQP.BasicProperties.Builder().replyTo("amq.rabbitmq.reply-to").correlationId("c").headers(headers).build();
        sender.basicPublish("", "rpc", asking, new byte[0]);
        AMQP.BasicProperties asked = requests.take().getProperties();
        same(asked.getHeaders(), headers);
        server.basicPublish("", asked.getReplyTo(), asked, "42".getBytes());
        Delivery reply = replies.take();
        same(List.of(new String(reply.getBody()), reply.getProperties().getCorrelationId()), List.of("42", "c"));
    }

    private static void confirms() throws Exception {
        CompletableFuture<Integer> returned = new CompletableFuture<>();
        sender.addReturnListener(message -> returned.complete(message.getReplyCode()));
        sender.basicPublish("", "nowhere", true, null, new byte[0]);
        same(returned.get(), 312);
        sender.queueDeclare("small", false, false, false, Map.of("x-max-length", 1, "x-overflow", "reject-publish"));
        for (boolean isTaken : List.of(true, false)) {
            sender.basicPublish("", "small", null, new byte[300_000]);
            same(sender.waitForConfirms(), isTaken);
        }
    }
}
