# Only lanemq's own pods reach the members' cluster port. The HTTP port stays open for Prometheus, and needs a login.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lanemq-members
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: member
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: lanemq
      app.kubernetes.io/component: member
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: lanemq
      ports:
        - port: 7700
    - ports:
        - port: 8161
