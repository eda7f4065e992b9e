# The gateways hold the clients' connections, and keep no data.
apiVersion: v1
kind: Service
metadata:
  name: lanemq
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: gateway
spec:
  selector:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: gateway
  ports:
    - { name: amqp, port: 5672, targetPort: amqp }
    - { name: mqtt, port: 1883, targetPort: mqtt }
    - { name: openwire, port: 61616, targetPort: openwire }
    - { name: stomp, port: 61613, targetPort: stomp }
    - { name: tcp, port: 5690, targetPort: tcp }
---
# The console and the HTTP API stand apart, so that opening the Service above to the outside does not open them.
apiVersion: v1
kind: Service
metadata:
  name: lanemq-http
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: gateway
spec:
  selector:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: gateway
  # A client keeps to the gateway at which it has logged in.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8161, targetPort: http }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: lanemq-gateway
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  # The clients of one gateway get time to connect again before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: lanemq
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lanemq
        app.kubernetes.io/component: gateway
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lanemq
              app.kubernetes.io/component: gateway
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lanemq
              app.kubernetes.io/component: gateway
      containers:
        - name: lanemq
          image: lanemq
          args: [serve, --config, /etc/lanemq/lanemq.toml, --log-format, json]
          env:
            - name: LANEMQ__CLUSTER__NODE
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: LANEMQ__CLUSTER__SECRET
              valueFrom:
                secretKeyRef: { name: lanemq, key: cluster-secret }
          ports:
            - { name: amqp, containerPort: 5672 }
            - { name: mqtt, containerPort: 1883 }
            - { name: openwire, containerPort: 61616 }
            - { name: stomp, containerPort: 61613 }
            - { name: tcp, containerPort: 5690 }
            - { name: http, containerPort: 8161 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # A failover is over well before three probes have failed, so it takes no gateway out of the Service.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
          lifecycle:
            # The Service goes on sending new clients for a moment after the pod is told to stop.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            # Enough for limits.connections in gateway.toml.
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/lanemq, readOnly: true }
      volumes:
        - name: config
          configMap: { name: lanemq-gateway }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lanemq-gateways
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: gateway
spec:
  maxUnavailable: 1
  # A gateway that is not ready serves nobody, so it need not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: lanemq
      app.kubernetes.io/component: gateway
