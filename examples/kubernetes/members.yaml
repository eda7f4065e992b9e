# The members keep the data. Clients do not connect to them, but to the gateways.
apiVersion: v1
kind: Service
metadata:
  name: lanemq-members
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: member
spec:
  clusterIP: None
  # No member is ready before it has found the others, so their names must resolve before that.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: member
  ports:
    - { name: cluster, port: 7700, targetPort: cluster }
    - { name: http, port: 8161, targetPort: http }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: lanemq
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: member
spec:
  serviceName: lanemq-members
  # Another number also takes another list of members: see docs/deploying.md.
  replicas: 3
  # Started in order, the first would wait for the others, and they for it. Updates still go one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: lanemq
      app.kubernetes.io/component: member
  template:
    metadata:
      labels:
        app.kubernetes.io/name: lanemq
        app.kubernetes.io/component: member
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # On SIGTERM a leader hands over, and every member writes out its store.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          # Two members on one machine would be a majority that fails together.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: lanemq
                  app.kubernetes.io/component: member
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: lanemq
              app.kubernetes.io/component: member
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
            - name: LANEMQ__USERS__0__PASSWORD
              valueFrom:
                secretKeyRef: { name: lanemq, key: admin-password }
            - name: LANEMQ__USERS__1__PASSWORD
              valueFrom:
                secretKeyRef: { name: lanemq, key: monitor-password }
          ports:
            - { name: cluster, containerPort: 7700 }
            - { name: http, containerPort: 8161 }
          # A large store may take minutes to open.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          # Not /readyz: a member that waits for a majority gains nothing from a restart.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            # An update or a drain takes the next member only once this one counts for the majority again.
            httpGet: { path: /readyz/member, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 3
            # DNS may give the others a member's old address for 30 s, and the probe speaks only for the leaders.
            # Unlike minReadySeconds, this holds for the disruption budget too.
            successThreshold: 9
          resources:
            # limits.memory in member.toml, and what the process takes beside it. No CPU limit: a leader that is
            # throttled misses its heartbeats.
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/lanemq, readOnly: true }
            - { name: data, mountPath: /var/lib/lanemq }
      volumes:
        - name: config
          configMap: { name: lanemq-member }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        # Every durable message waits for a flush, so name a storageClassName with SSDs if the default has none.
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: lanemq-members
  labels:
    app.kubernetes.io/name: lanemq
    app.kubernetes.io/component: member
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: lanemq
      app.kubernetes.io/component: member
