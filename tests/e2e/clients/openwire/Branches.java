import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.Connection;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageListener;
import javax.jms.Queue;
import javax.jms.Session;
import javax.resource.spi.BootstrapContext;
import javax.resource.spi.endpoint.MessageEndpoint;
import javax.resource.spi.endpoint.MessageEndpointFactory;
import javax.resource.spi.work.Work;
import javax.resource.spi.work.WorkManager;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.ra.ActiveMQActivationSpec;
import org.apache.activemq.ra.ActiveMQManagedConnectionFactory;
import org.apache.activemq.ra.ActiveMQResourceAdapter;

/** Each public method uses XA, and must behave alike on lanemq and on ActiveMQ's own broker. */
public final class Branches extends Scenario {
    private final String url;
    private final Queue out;
    private final Xid xid;

    Branches(String url, String name) {
        super(url, name);
        this.url = url;
        out = new ActiveMQQueue(name + ".out");
        xid = XaClient.xid(name);
    }

    public void aBranchTakesEffectOnlyAtItsCommit() throws Exception {
        fill("a b");
        try (XaClient client = new XaClient(url)) {
            MessageConsumer consumer = client.session.createConsumer(queue);
            client.resource.start(xid, XAResource.TMNOFLAGS);
            Client.expect(consumer, "a");
            client.send(out, "x");
            client.endAndPrepare(xid);
            leaves(out, "");
            client.resource.commit(xid, false);
            XaClient.fails(XAException.XAER_NOTA, () -> client.resource.commit(xid, false));

            client.resource.start(xid, XAResource.TMNOFLAGS);
            Client.expect(consumer, "b");
            client.send(out, "y");
            client.resource.end(xid, XAResource.TMSUCCESS);
            client.resource.commit(xid, true);
        }
        leaves("");
        leaves(out, "x y");
    }

    public void aRollbackRedeliversInOrder() throws Exception {
        fill("a b");
        try (XaClient client = new XaClient(url)) {
            MessageConsumer consumer = client.session.createConsumer(queue);
            client.resource.start(xid, XAResource.TMNOFLAGS);
            Client.expect(consumer, "a");
            client.send(out, "x");
            client.resource.end(xid, XAResource.TMFAIL);
            client.resource.rollback(xid);

            Xid second = XaClient.xid(name + 2);
            client.resource.start(second, XAResource.TMNOFLAGS);
            Client.expect(consumer, "a* b");
            client.resource.end(second, XAResource.TMSUCCESS);
            client.resource.commit(second, true);
        }
        leaves("");
        leaves(out, "");
    }

    public void aBranchWithoutWorkIsReadOnly() throws Exception {
        try (XaClient client = new XaClient(url)) {
            client.resource.start(xid, XAResource.TMNOFLAGS);
            client.resource.end(xid, XAResource.TMSUCCESS);
            Client.same(XAResource.XA_RDONLY, client.resource.prepare(xid));
        }
    }

    public void twoConnectionsJoinInOneBranch() throws Exception {
        fill("a");
        try (XaClient first = new XaClient(url); XaClient second = new XaClient(url)) {
            Client.same(true, first.resource.isSameRM(second.resource));
            first.resource.start(xid, XAResource.TMNOFLAGS);
            Client.expect(first.session.createConsumer(queue), "a");
            first.resource.end(xid, XAResource.TMSUSPEND);
            second.resource.start(xid, XAResource.TMJOIN);
            second.send(out, "x");
            second.resource.end(xid, XAResource.TMSUCCESS);
            first.resource.start(xid, XAResource.TMRESUME);
            first.send(out, "y");
            first.resource.end(xid, XAResource.TMSUCCESS);
            second.resource.prepare(xid);
            second.resource.commit(xid, false);
        }
        leaves("");
        leaves(out, "x y");
    }

    public void preparedBranchesOutliveTheirConnection() throws Exception {
        try (XaClient client = new XaClient(url)) {
            for (int number = 0; number < 200; number++) {
                client.resource.start(XaClient.xid(name + number), XAResource.TMNOFLAGS);
                client.send(out, "m" + number);
                client.endAndPrepare(XaClient.xid(name + number));
            }
        }
        try (XaClient client = new XaClient(url)) {
            Xid[] inDoubt = client.resource.recover(XAResource.TMSTARTRSCAN);
            Client.same(200, inDoubt.length);
            for (Xid each : inDoubt) {
                if (each.equals(XaClient.xid(name + 7))) {
                    client.resource.commit(each, false);
                } else {
                    client.resource.rollback(each);
                }
            }
            Client.same(0, client.resource.recover(XAResource.TMSTARTRSCAN).length);
        }
        leaves(out, "m7");
    }

    private static Object proxy(InvocationHandler handler, Class<?>... kinds) {
        return Proxy.newProxyInstance(Branches.class.getClassLoader(), kinds, (self, method, arguments) -> switch (method.getName()) {
            case "hashCode" -> System.identityHashCode(self);
            case "equals" -> self == arguments[0];
            case "toString" -> kinds[0].getName();
            default -> handler.invoke(self, method, arguments);
        });
    }

    /** This is the part of an application server that starts threads. */
    private ActiveMQResourceAdapter startAdapter() throws Exception {
        Object threads = proxy((self, method, arguments) -> {
            new Thread((Work) arguments[0]).start();
            return null;
        }, WorkManager.class);
        var adapter = new ActiveMQResourceAdapter();
        adapter.setServerUrl(url);
        adapter.setInitialRedeliveryDelay(0L);
        adapter.start((BootstrapContext) proxy((self, method, arguments) -> threads, BootstrapContext.class));
        return adapter;
    }

    public void messageDrivenBeansCommitEachMessageOnce() throws Exception {
        Map<String, List<String>> committed = new ConcurrentHashMap<>();
        Set<String> failedOnce = ConcurrentHashMap.newKeySet();
        var done = new Semaphore(0);
        var count = new AtomicInteger();
        InvocationHandler container = (self, method, arguments) -> {
            if (method.getName().equals("isDeliveryTransacted")) {
                return true;
            }
            XAResource resource = (XAResource) arguments[0];
            return proxy(new InvocationHandler() {
                private Xid current;
                private Message message;

                @Override
                public Object invoke(Object bean, Method step, Object[] given) throws Exception {
                    switch (step.getName()) {
                        case "beforeDelivery" -> {
                            current = XaClient.xid(name + count.incrementAndGet());
                            resource.start(current, XAResource.TMNOFLAGS);
                        }
                        case "onMessage" -> message = (Message) given[0];
                        case "afterDelivery" -> {
                            resource.end(current, XAResource.TMSUCCESS);
                            String text = Client.text(message);
                            if (text.endsWith("3") && failedOnce.add(text)) {
                                resource.rollback(current);
                                break;
                            }
                            resource.prepare(current);
                            committed.computeIfAbsent(text.substring(0, 1), group -> new CopyOnWriteArrayList<>()).add(text);
                            resource.commit(current, false);
                            done.release();
                        }
                        default -> { }
                    }
                    return null;
                }
            }, MessageEndpoint.class, MessageListener.class);
        };
        Map<String, List<String>> sent = Map.of("a", new ArrayList<>(), "b", new ArrayList<>(), "c", new ArrayList<>());
        try (Client client = new Client(factory)) {
            for (int number = 0; number < 30; number++) {
                String group = "abc".substring(number % 3, number % 3 + 1);
                Message message = client.session.createTextMessage(group + number / 3);
                message.setStringProperty("JMSXGroupID", group);
                client.send(queue, message);
                sent.get(group).add(group + number / 3);
            }
        }
        ActiveMQResourceAdapter adapter = startAdapter();
        var bean = new ActiveMQActivationSpec();
        bean.setDestinationType(Queue.class.getName());
        bean.setDestination(name);
        bean.setResourceAdapter(adapter);
        var beans = (MessageEndpointFactory) proxy(container, MessageEndpointFactory.class);
        adapter.endpointActivation(beans, bean);
        Client.same(true, done.tryAcquire(30, Client.PATIENCE, TimeUnit.MILLISECONDS));
        adapter.endpointDeactivation(beans, bean);
        // ActiveMQ lets a pool of beans reorder a group.
        if (!Main.isActiveMq) {
            Client.same(sent, committed);
        }
        Client.same(0, adapter.getXAResources(null)[0].recover(XAResource.TMSTARTRSCAN).length);
        adapter.stop();
        leaves("");
    }

    public void aPooledConnectionOfTheAdapterIsUsedAgain() throws Exception {
        var pool = new ActiveMQManagedConnectionFactory();
        pool.setResourceAdapter(startAdapter());
        var managed = pool.createManagedConnection(null, null);
        for (String text : List.of("a", "b")) {
            Connection connection = (Connection) managed.getConnection(null, null);
            connection.setClientID(name + text);
            Xid branch = XaClient.xid(name + text);
            managed.getXAResource().start(branch, XAResource.TMNOFLAGS);
            Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
            session.createProducer(queue).send(session.createTextMessage(text));
            connection.close();
            managed.getXAResource().end(branch, XAResource.TMSUCCESS);
            managed.getXAResource().commit(branch, true);
            managed.cleanup();
        }
        managed.destroy();
        leaves("a b");
    }
}
