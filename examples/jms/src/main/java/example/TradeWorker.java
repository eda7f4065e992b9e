package example;

import jakarta.jms.JMSConsumer;
import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSRuntimeException;
import jakarta.jms.MapMessage;

/** Books trades until it is stopped. Run several: each symbol stays with one of them, in order. */
public final class TradeWorker {
    private TradeWorker() {}

    public static void main(String[] args) throws JMSException {
        try (JMSContext context = Broker.connect(args, JMSContext.SESSION_TRANSACTED);
                JMSConsumer consumer = context.createConsumer(context.createQueue("stock.trades"))) {
            System.out.println("waiting for trades");
            while (consumer.receive() instanceof MapMessage trade) {
                book(trade);
                context.commit();
            }
        } catch (JMSRuntimeException error) {
            System.err.println("the broker has stopped serving this worker: " + error.getMessage());
            System.exit(1);
        }
    }

    private static void book(MapMessage trade) throws JMSException {
        String symbol = trade.getStringProperty("JMSXGroupID");
        if (trade.getBooleanProperty("JMSXGroupFirstForConsumer")) {
            // A real worker would load the symbol's position here: another may have changed it.
            System.out.println("taking over " + symbol);
        }
        System.out.printf("%s #%d: %s %d%n",
                symbol, trade.getInt("number"), trade.getString("side"), trade.getInt("shares"));
    }
}
