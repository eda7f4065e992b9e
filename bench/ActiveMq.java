import java.io.File;
import org.apache.activemq.broker.BrokerService;

/** Usage: ActiveMq PORT. Runs ActiveMQ Classic with KahaDB, and without the extras that cost it CPU. */
public final class ActiveMq {
    private ActiveMq() {}

    public static void main(String[] words) throws Exception {
        var broker = new BrokerService();
        broker.setDataDirectoryFile(new File("data"));
        broker.setUseJmx(false);
        broker.setAdvisorySupport(false);
        broker.addConnector("tcp://127.0.0.1:" + words[0]);
        broker.start();
        broker.waitUntilStopped();
    }
}
