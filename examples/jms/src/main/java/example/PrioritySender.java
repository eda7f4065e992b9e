package example;

import jakarta.jms.JMSContext;
import jakarta.jms.JMSProducer;
import jakarta.jms.Queue;

/** Sends jobs with the most urgent one last. */
public final class PrioritySender {
    private PrioritySender() {}

    public static void main(String[] args) {
        try (JMSContext context = Broker.connect(args, JMSContext.AUTO_ACKNOWLEDGE)) {
            Queue jobs = context.createQueue("jobs");
            JMSProducer producer = context.createProducer();
            producer.setPriority(1).send(jobs, "archive the logs");
            producer.setPriority(4).send(jobs, "send invoice 1");
            producer.setPriority(4).send(jobs, "send invoice 2");
            producer.setPriority(9).send(jobs, "block a stolen card");
            System.out.println("sent 4 jobs");
        }
    }
}
