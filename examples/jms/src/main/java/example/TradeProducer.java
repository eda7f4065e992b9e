package example;

import jakarta.jms.JMSContext;
import jakarta.jms.JMSException;
import jakarta.jms.JMSProducer;
import jakarta.jms.MapMessage;
import jakarta.jms.Queue;
import java.util.List;

/** Sends numbered trades, with one message group for each stock symbol. */
public final class TradeProducer {
    private static final List<String> SYMBOLS = List.of("AAPL", "IBM", "MSFT", "ORCL");
    private static final int TRADES_PER_SYMBOL = 5;

    private TradeProducer() {}

    public static void main(String[] args) throws JMSException {
        try (JMSContext context = Broker.connect(args, JMSContext.AUTO_ACKNOWLEDGE)) {
            Queue trades = context.createQueue("stock.trades");
            JMSProducer producer = context.createProducer();
            for (int number = 1; number <= TRADES_PER_SYMBOL; number++) {
                for (String symbol : SYMBOLS) {
                    MapMessage trade = context.createMapMessage();
                    trade.setStringProperty("JMSXGroupID", symbol);
                    trade.setInt("number", number);
                    trade.setString("side", number % 2 == 1 ? "buy" : "sell");
                    trade.setInt("shares", 100 * number);
                    producer.send(trades, trade);
                }
            }
            System.out.println("sent " + TRADES_PER_SYMBOL * SYMBOLS.size() + " trades");
        }
    }
}
