import java.nio.charset.StandardCharsets;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.XAConnection;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.XATransactionId;

/** A started XA connection with one session, whose branches the caller steps through itself. */
final class XaClient implements AutoCloseable {
    interface Step {
        void take() throws XAException;
    }

    final XAConnection connection;
    final XASession session;
    final XAResource resource;

    XaClient(String url, String user) throws JMSException {
        var factory = new ActiveMQXAConnectionFactory(user, "secret", url);
        factory.getRedeliveryPolicy().setInitialRedeliveryDelay(0);
        connection = factory.createXAConnection();
        connection.start();
        session = connection.createXASession();
        resource = session.getXAResource();
    }

    XaClient(String url) throws JMSException {
        this(url, null);
    }

    static Xid xid(String name) {
        var xid = new XATransactionId();
        xid.setFormatId(7);
        xid.setGlobalTransactionId(name.getBytes(StandardCharsets.UTF_8));
        xid.setBranchQualifier(new byte[] {1});
        return xid;
    }

    void send(Destination to, String text) throws JMSException {
        session.createProducer(to).send(session.createTextMessage(text));
    }

    void endAndPrepare(Xid xid) throws XAException {
        resource.end(xid, XAResource.TMSUCCESS);
        Client.same(XAResource.XA_OK, resource.prepare(xid));
    }

    static void fails(int code, Step step) {
        try {
            step.take();
        } catch (XAException error) {
            Client.same(code, error.errorCode);
            return;
        }
        throw new AssertionError("expected the XA error " + code);
    }

    @Override
    public void close() throws JMSException {
        connection.close();
    }
}
