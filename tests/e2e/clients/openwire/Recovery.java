import bitronix.tm.TransactionManagerServices;
import bitronix.tm.resource.ehcache.EhCacheXAResourceProducer;
import bitronix.tm.resource.jms.PoolingConnectionFactory;
import java.io.IOException;
import java.lang.reflect.Proxy;
import javax.jms.Connection;
import javax.jms.Queue;
import javax.jms.Session;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.command.ActiveMQQueue;

/** Programs that stop between the two phases. Each moves the first message of the queue "in" to "out". */
final class Recovery {
    private static final Queue IN = new ActiveMQQueue("in");
    private static final Queue OUT = new ActiveMQQueue("out");

    private Recovery() {}

    private static void stop() throws IOException {
        System.out.println("prepared");
        System.in.read();
    }

    /** If it is let go on, it commits. */
    static void prepare(String url) throws Exception {
        Xid xid = XaClient.xid("x");
        try (XaClient client = new XaClient(url)) {
            client.resource.start(xid, XAResource.TMNOFLAGS);
            client.send(OUT, Client.text(Client.next(client.session.createConsumer(IN))));
            client.endAndPrepare(xid);
            stop();
            client.resource.commit(xid, false);
        }
    }

    /** Stops before the first phase. If it is let go on, it commits, and prints the next two messages. */
    static void end(String url) throws Exception {
        Xid xid = XaClient.xid("x");
        try (XaClient client = new XaClient(url)) {
            var consumer = client.session.createConsumer(IN);
            client.resource.start(xid, XAResource.TMNOFLAGS);
            client.send(OUT, Client.text(Client.next(consumer)));
            client.resource.end(xid, XAResource.TMSUCCESS);
            System.out.println("ended");
            System.in.read();
            Client.same(XAResource.XA_OK, client.resource.prepare(xid));
            client.resource.commit(xid, false);
            client.resource.start(XaClient.xid("y"), XAResource.TMNOFLAGS);
            System.out.println(Client.text(Client.next(consumer)) + " " + Client.text(Client.next(consumer)));
        }
    }

    /** Prints the outcome for each branch in doubt. */
    static void recover(String url, String decision) throws Exception {
        try (XaClient client = new XaClient(url)) {
            for (Xid xid : client.resource.recover(XAResource.TMSTARTRSCAN)) {
                try {
                    if (decision.equals("commit")) {
                        client.resource.commit(xid, false);
                    } else {
                        client.resource.rollback(xid);
                    }
                    System.out.println("done");
                } catch (XAException error) {
                    System.out.println(error.errorCode);
                    client.resource.forget(xid);
                }
            }
        }
    }

    /** The broker has the users "ann" and "bob", and a full queue "full". */
    static void strangers(String url) throws Exception {
        Xid xid = XaClient.xid("x");
        try (XaClient ann = new XaClient(url, "ann"); XaClient bob = new XaClient(url, "bob")) {
            ann.resource.start(xid, XAResource.TMNOFLAGS);
            ann.send(OUT, "x");
            ann.endAndPrepare(xid);
            Client.same(0, bob.resource.recover(XAResource.TMSTARTRSCAN).length);
            XaClient.fails(XAException.XAER_RMERR, () -> bob.resource.rollback(xid));
            ann.resource.rollback(xid);

            ann.resource.start(xid, XAResource.TMNOFLAGS);
            ann.send(OUT, "fits");
            ann.send(new ActiveMQQueue("full"), "surplus");
            ann.resource.end(xid, XAResource.TMSUCCESS);
            XaClient.fails(XAException.XA_RBROLLBACK, () -> ann.resource.prepare(xid));
            ann.resource.rollback(xid);
        }
    }

    /** Bitronix joins the broker with a second resource, which stops in the named phase. With "none" it only recovers. */
    static void underManager(String url, String journal, String phase) throws Exception {
        TransactionManagerServices.getConfiguration().setServerId("test").setDisableJmx(true)
                .setLogPart1Filename(journal + "/1").setLogPart2Filename(journal + "/2");
        var pool = new PoolingConnectionFactory();
        pool.setClassName("org.apache.activemq.ActiveMQXAConnectionFactory");
        pool.setUniqueName("broker");
        pool.setMaxPoolSize(1);
        pool.setMinPoolSize(1);
        // The broker prepares first and commits last.
        pool.setTwoPcOrderingPosition(0);
        pool.getDriverProperties().setProperty("brokerURL", url);
        pool.init();
        Class<?>[] kinds = {XAResource.class};
        var database = (XAResource) Proxy.newProxyInstance(Recovery.class.getClassLoader(), kinds, (self, method, given) -> {
            if (method.getName().equals(phase)) {
                stop();
            }
            return switch (method.getName()) {
                case "prepare", "hashCode", "getTransactionTimeout" -> 0;
                case "isSameRM", "equals", "setTransactionTimeout" -> self == given[0];
                case "recover" -> new Xid[0];
                case "toString" -> "database";
                default -> null;
            };
        });
        EhCacheXAResourceProducer.registerXAResource("database", database);
        var manager = TransactionManagerServices.getTransactionManager();
        if (phase.equals("none")) {
            return;
        }
        manager.begin();
        manager.getTransaction().enlistResource(database);
        Connection connection = pool.createConnection();
        connection.start();
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        String text = Client.text(Client.next(session.createConsumer(IN)));
        session.createProducer(OUT).send(session.createTextMessage(text));
        manager.commit();
    }
}
