import java.util.Set;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** Each public method uses one of ActiveMQ's own features, and must behave alike on lanemq and on its broker. */
public final class Habits extends Scenario {
    Habits(String url, String name) {
        super(url, name);
    }

    public void aVirtualTopicFeedsEachConsumersQueue() throws JMSException {
        try (Client client = new Client(factory)) {
            var billing = new ActiveMQQueue("Consumer.Billing.VirtualTopic." + name);
            var audit = new ActiveMQQueue("Consumer.Audit.VirtualTopic." + name);
            client.session.createConsumer(audit).close();
            MessageConsumer consumer = client.session.createConsumer(billing);
            client.send(new ActiveMQTopic("VirtualTopic." + name), "a b");
            Client.same(billing, Client.expect(consumer, "a b").getJMSDestination());
            leaves(audit, "a b");
        }
    }

    public void anExclusiveConsumerGetsAllUntilItLeaves() throws JMSException {
        var exclusive = new ActiveMQQueue(name + "?consumer.exclusive=true");
        try (Client client = new Client(factory)) {
            MessageConsumer ordinary = client.session.createConsumer(queue);
            MessageConsumer first = client.session.createConsumer(exclusive);
            MessageConsumer second = client.session.createConsumer(exclusive);
            fill("a b c d");
            Client.expect(first, "a b c");
            first.close();
            fill("e f");
            Client.expect(second, "d e f");
            second.close();
            fill("g");
            Client.expect(ordinary, "g");
        }
    }

    public void aConsumerWithAHigherPriorityIsFilledFirst() throws JMSException {
        try (Client client = new Client(factory, Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer low = client.session.createConsumer(queue);
            var preferred = new ActiveMQQueue(name + "?consumer.priority=5&consumer.prefetchSize=3");
            MessageConsumer high = client.session.createConsumer(preferred);
            fill("a b c d e");
            Client.expect(low, "d e");
            Client.expect(high, "a b c");
        }
    }

    public void aCompositeConsumerHearsEachPart() throws JMSException {
        var other = new ActiveMQQueue(name + "2");
        try (Client client = new Client(factory)) {
            MessageConsumer consumer = client.session.createConsumer(new ActiveMQQueue(name + "," + name + "2"));
            client.send(queue, "a");
            client.send(other, "b");
            Message[] got = {Client.next(consumer), Client.next(consumer)};
            Client.same(Set.of(queue, other), Set.of(got[0].getJMSDestination(), got[1].getJMSDestination()));
        }
        leaves("");
        leaves(other, "");
    }
}
