package example;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.Message;

/** Prints the waiting jobs, highest priority first, and ends when no more come. */
public final class PriorityReceiver {
    private static final long IDLE_MILLIS = 2000;

    private PriorityReceiver() {}

    public static void main(String[] args) throws JMSException {
        try (JMSContext context = Broker.connect(args, JMSContext.AUTO_ACKNOWLEDGE);
                JMSConsumer consumer = context.createConsumer(context.createQueue("jobs"))) {
            Message job;
            while ((job = consumer.receive(IDLE_MILLIS)) != null) {
                System.out.println("priority " + job.getJMSPriority() + ": " + job.getBody(String.class));
            }
        }
    }
}
