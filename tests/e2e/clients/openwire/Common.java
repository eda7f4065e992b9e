import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.BytesMessage;
import javax.jms.DeliveryMode;
import javax.jms.InvalidClientIDException;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Session;
import javax.jms.StreamMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;

/** Each public method is a program that must behave alike on lanemq and on ActiveMQ's own broker. */
public final class Common extends Scenario {
    Common(String url, String name) {
        super(url, name);
    }

    public void everyTypeOfMessagePasses() throws JMSException {
        try (Client client = new Client(factory)) {
            Session session = client.session;
            byte[] noise = new byte[300_000];
            new Random(1).nextBytes(noise);
            BytesMessage bytes = session.createBytesMessage();
            bytes.writeBytes(noise);
            MapMessage map = session.createMapMessage();
            map.setShort("count", (short) 3);
            StreamMessage stream = session.createStreamMessage();
            stream.writeFloat(1.5f);
            String text = "k\u00f6p \0 \ud83d\ude00".repeat(10_000);
            Message[] all = {
                session.createTextMessage(text), session.createTextMessage(), bytes, map, stream,
                session.createObjectMessage("an object"), session.createMessage()
            };
            for (Message message : all) {
                client.send(queue, message);
            }
            MessageConsumer consumer = session.createConsumer(queue);
            Client.same(text, Client.text(Client.next(consumer)));
            Client.same(null, Client.text(Client.next(consumer)));
            byte[] arrived = new byte[noise.length];
            ((BytesMessage) Client.next(consumer)).readBytes(arrived);
            Client.same(noise, arrived);
            Client.same((short) 3, ((MapMessage) Client.next(consumer)).getObject("count"));
            Client.same(1.5f, ((StreamMessage) Client.next(consumer)).readObject());
            Client.same("an object", ((ObjectMessage) Client.next(consumer)).getObject());
            Client.same(all[6].getClass(), Client.next(consumer).getClass());
        }
    }

    public void headersAndPropertiesPass() throws JMSException {
        try (Client client = new Client(factory)) {
            Message sent = client.session.createMessage();
            sent.setJMSType("order");
            sent.setJMSCorrelationID("c-\u00e9");
            sent.setJMSReplyTo(topic);
            Map<String, Object> properties = Map.of(
                    "JMSXGroupID", "IBM", "JMSXGroupSeq", 7, "b", (byte) 1, "l", 1L << 40, "d", 0.5, "s", "x".repeat(9000));
            for (var property : properties.entrySet()) {
                sent.setObjectProperty(property.getKey(), property.getValue());
            }
            client.session.createProducer(queue).send(sent, DeliveryMode.PERSISTENT, 8, 600_000);
            Message got = Client.next(client.session.createConsumer(queue));
            Client.same(
                    List.of(sent.getJMSMessageID(), sent.getJMSTimestamp(), "order", "c-\u00e9", topic, queue, 8),
                    List.of(got.getJMSMessageID(), got.getJMSTimestamp(), got.getJMSType(), got.getJMSCorrelationID(),
                            got.getJMSReplyTo(), got.getJMSDestination(), got.getJMSPriority()));
            Client.same(true, Math.abs(got.getJMSExpiration() - sent.getJMSExpiration()) < Client.PATIENCE);
            for (var property : properties.entrySet()) {
                Client.same(property.getValue(), got.getObjectProperty(property.getKey()));
            }
        }
    }

    public void aClientAckCoversAllThatWasSeen() throws JMSException {
        fill("a b c d");
        try (Client client = new Client(factory, Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = client.session.createConsumer(queue);
            Client.expect(consumer, "a b");
            client.session.recover();
            Client.expect(consumer, "a* b*").acknowledge();
            Client.expect(consumer, "c");
        }
        leaves("c* d");
    }

    public void anIndividualAckCoversOne() throws JMSException {
        fill("a b c");
        try (Client client = new Client(factory, ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE)) {
            MessageConsumer consumer = client.session.createConsumer(queue);
            Client.expect(consumer, "a b").acknowledge();
            Client.expect(consumer, "c");
        }
        leaves("a* c*");
    }

    public void aSmallPrefetchIsRenewedInEveryMode() throws JMSException {
        String words = "w ".repeat(45).trim();
        factory.getPrefetchPolicy().setAll(10);
        factory.setOptimizeAcknowledge(true);
        for (int mode = Session.SESSION_TRANSACTED; mode <= Session.DUPS_OK_ACKNOWLEDGE; mode++) {
            fill(words);
            try (Client client = new Client(factory, mode)) {
                Client.expect(client.session.createConsumer(queue), words).acknowledge();
                if (mode == Session.SESSION_TRANSACTED) {
                    client.session.commit();
                }
            }
            leaves("");
        }
    }

    public void withoutAPrefetchEachMessageIsPulled() throws JMSException {
        factory.getPrefetchPolicy().setAll(0);
        try (Client client = new Client(factory)) {
            MessageConsumer first = client.session.createConsumer(queue);
            Client.same(null, first.receiveNoWait());
            Client.same(null, first.receive(50));
            fill("a b c");
            Client.same("a", Client.text(first.receive()));
            Client.expect(client.session.createConsumer(queue), "b");
            Client.same("c", Client.text(first.receiveNoWait()));
        }
    }

    public void aTransactionTakesEffectWholeOrNotAtAll() throws JMSException {
        fill("a b");
        try (Client client = new Client(factory, Session.SESSION_TRANSACTED)) {
            MessageConsumer consumer = client.session.createConsumer(queue);
            Client.expect(consumer, "a b");
            client.send(queue, "undone");
            client.session.rollback();
            Client.expect(consumer, "a* b*");
            client.send(queue, "done");
            client.session.commit();
            client.send(queue, "abandoned");
        }
        leaves("done");
    }

    public void aTransactionThatAcknowledgesOneByOneMayExceedThePrefetch() throws JMSException {
        factory.getPrefetchPolicy().setAll(1);
        factory.setTransactedIndividualAck(true);
        fill("a b c");
        try (Client client = new Client(factory, Session.SESSION_TRANSACTED)) {
            Client.expect(client.session.createConsumer(queue), "a b c");
            client.session.commit();
        }
        leaves("");
    }

    public void aLazySubscriberGoesOnAfterExceptions() throws JMSException, InterruptedException {
        factory.getPrefetchPolicy().setAll(10);
        var arrived = new Semaphore(0);
        var count = new AtomicInteger();
        try (Client client = new Client(factory, Session.DUPS_OK_ACKNOWLEDGE); Client sender = new Client(factory)) {
            client.session.createConsumer(topic).setMessageListener(message -> {
                arrived.release();
                if (count.incrementAndGet() % 9 == 2) {
                    throw new IllegalStateException("the test wants it to fail");
                }
            });
            sender.send(topic, "w ".repeat(60));
            Client.same(true, arrived.tryAcquire(60, Client.PATIENCE, TimeUnit.MILLISECONDS));
        }
    }

    public void theClientGivesUpOnAMessageThatKeepsFailing() throws JMSException {
        factory.getRedeliveryPolicy().setMaximumRedeliveries(1);
        fill("poison good");
        try (Client client = new Client(factory, Session.SESSION_TRANSACTED)) {
            MessageConsumer consumer = client.session.createConsumer(queue);
            for (String attempt : List.of("poison", "poison*")) {
                Client.expect(consumer, attempt);
                client.session.rollback();
            }
            Client.expect(consumer, "good");
            var dead = Client.next(client.session.createConsumer(new ActiveMQQueue("ActiveMQ.DLQ")));
            Client.same("poison", Client.text(dead));
            Client.same(true, dead.getStringProperty("dlqDeliveryFailureCause").contains("redelivery policy"));
            client.session.commit();
        }
        leaves("");
    }

    public void aSelectorChoosesAndABrowserTakesNothing() throws JMSException {
        factory.getPrefetchPolicy().setQueueBrowserPrefetch(4);
        try (Client client = new Client(factory)) {
            for (int price = 0; price < 20; price++) {
                Message message = client.session.createTextMessage("p" + price);
                message.setIntProperty("price", price);
                message.setJMSType(price % 2 == 0 ? "even" : "odd");
                client.send(queue, message);
            }
            Client.expect(client.session.createConsumer(queue, "price > 15 AND JMSType = 'odd'"), "p17 p19");
            for (int round = 0; round < 2; round++) {
                java.util.Enumeration<?> found = client.session.createBrowser(queue, "price < 16").getEnumeration();
                Client.same(16, Collections.list(found).size());
            }
        }
    }

    public void topicsHaveWildcardsAndNoLocal() throws JMSException {
        try (Client client = new Client(factory); Client other = new Client(factory)) {
            MessageConsumer all = client.session.createConsumer(new ActiveMQTopic(name + ".*.>"));
            MessageConsumer foreign = client.session.createConsumer(topic, null, true);
            client.send(topic, "own");
            other.send(topic, "other");
            Client.same(topic, Client.expect(all, "own other").getJMSDestination());
            Client.expect(foreign, "other");
        }
    }

    public void aDurableSubscriptionOutlivesItsConnection() throws JMSException {
        ActiveMQConnectionFactory named = factory.copy();
        named.setClientID(name);
        try (Client subscriber = new Client(named)) {
            subscriber.session.createDurableSubscriber(topic, "audit");
            Client.refused(InvalidClientIDException.class, name, () -> new Client(named));
        }
        try (Client sender = new Client(factory)) {
            sender.send(topic, "kept");
        }
        try (Client subscriber = new Client(named)) {
            MessageConsumer consumer = subscriber.session.createDurableSubscriber(topic, "audit");
            Client.expect(consumer, "kept");
            consumer.close();
            subscriber.session.unsubscribe("audit");
            Client.refused(InvalidDestinationException.class, "audit", () -> {
                subscriber.session.unsubscribe("audit");
                return null;
            });
        }
    }

    public void aReplyFindsItsTemporaryDestination() throws JMSException {
        try (Client asker = new Client(factory); Client server = new Client(factory)) {
            MessageConsumer requests = server.session.createConsumer(queue);
            for (var replies : List.of(asker.session.createTemporaryQueue(), asker.session.createTemporaryTopic())) {
                MessageConsumer consumer = asker.session.createConsumer(replies);
                Message request = asker.session.createMessage();
                request.setJMSReplyTo(replies);
                asker.send(queue, request);
                var replyTo = Client.next(requests).getJMSReplyTo();
                server.session.createProducer(null).send(replyTo, server.session.createTextMessage("reply"));
                Client.same(replies, Client.expect(consumer, "reply").getJMSDestination());
            }
        }
    }

    public void asynchronousSendsKeepTheirOrderWithinAWindow() throws JMSException {
        factory.setUseAsyncSend(true);
        factory.setProducerWindowSize(10_000);
        List<String> words = new ArrayList<>();
        try (Client client = new Client(factory)) {
            MessageProducer producer = client.session.createProducer(queue);
            while (words.size() < 300) {
                words.add(words.size() + "x".repeat(100));
                producer.send(client.session.createTextMessage(words.get(words.size() - 1)));
            }
        }
        leaves(String.join(" ", words));
    }

    public void aCompositeDestinationIsAllOfItsParts() throws JMSException {
        try (Client client = new Client(factory)) {
            MessageConsumer subscriber = client.session.createConsumer(topic);
            client.send(new ActiveMQQueue(name + ",topic://" + topic.getTopicName()), "both");
            Client.expect(subscriber, "both");
        }
        leaves("both");
    }

    /** Each call prefetches all and takes one. The client would give up on the rest if that counted as a delivery. */
    public void springsTemplateReceivesOneByOne() {
        JmsTemplate template = new JmsTemplate(factory);
        template.setReceiveTimeout(Client.PATIENCE);
        for (int number = 0; number < 10; number++) {
            template.convertAndSend(queue, Map.of("number", number));
        }
        for (int number = 0; number < 10; number++) {
            Client.same(Map.of("number", number), template.receiveAndConvert(queue));
        }
    }

    public void springsListenersKeepEachGroupInOrderThroughFailures() throws JMSException, InterruptedException {
        var handled = new LinkedBlockingQueue<Message>();
        var hasFailed = ConcurrentHashMap.<String>newKeySet();
        var container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory);
        container.setDestination(queue);
        container.setSessionTransacted(true);
        container.setConcurrency("3-3");
        container.setErrorHandler(expected -> {});
        container.setMessageListener((SessionAwareMessageListener<Message>) (message, session) -> {
            if (message.getIntProperty("number") % 7 == 0 && hasFailed.add(message.getJMSMessageID())) {
                throw new IllegalStateException("the test wants it to fail");
            }
            handled.add(message);
        });
        container.afterPropertiesSet();
        container.start();
        try (Client client = new Client(factory)) {
            for (int number = 0; number < 60; number++) {
                Message message = client.session.createMessage();
                message.setStringProperty("JMSXGroupID", "g" + number % 6);
                message.setIntProperty("number", number);
                client.send(queue, message);
            }
            int[] counts = new int[6];
            for (int count = 0; count < 60; count++) {
                int number = handled.poll(Client.PATIENCE, TimeUnit.MILLISECONDS).getIntProperty("number");
                Client.same(counts[number % 6]++, number / 6);
            }
        } finally {
            container.shutdown();
        }
    }
}
