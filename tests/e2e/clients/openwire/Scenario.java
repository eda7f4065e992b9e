import javax.jms.JMSException;
import javax.jms.Queue;
import javax.jms.Topic;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;

/** One run of one scenario, with a queue and a topic of its own. */
abstract class Scenario {
    final ActiveMQConnectionFactory factory;
    final String name;
    final Queue queue;
    final Topic topic;

    Scenario(String url, String name) {
        this.name = name;
        factory = new ActiveMQConnectionFactory(url);
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        factory.getRedeliveryPolicy().setRedeliveryDelay(0);
        queue = new ActiveMQQueue(name);
        topic = new ActiveMQTopic(name + ".eu.7");
    }

    void fill(String words) throws JMSException {
        try (Client client = new Client(factory)) {
            client.send(queue, words);
        }
    }

    /** A new consumer finds these messages, and nothing between them and one that is sent now. */
    void leaves(String words) throws JMSException {
        leaves(queue, words);
    }

    void leaves(Queue in, String words) throws JMSException {
        try (Client client = new Client(factory)) {
            client.send(in, "end");
            Client.expect(client.session.createConsumer(in), (words + " end").trim());
        }
    }
}
