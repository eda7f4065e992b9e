# Three members and two gateways on one machine. docs/deploying.md has the steps, and writes the secrets into .env.
name: lanemq

x-node: &node
  # From `docker build -t lanemq .` at the top of the repository.
  image: lanemq
  pull_policy: never
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  ulimits:
    nofile: 131072
  # On SIGTERM a leader hands over, and every member writes out its store.
  stop_grace_period: 60s
  logging:
    driver: local
  healthcheck:
    # The image has no curl, so bash asks.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/8161 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3
    interval: 5s
    timeout: 3s
    retries: 3
    start_period: 5m

x-gateway-environment: &gateway-environment
  LANEMQ__CLUSTER__SECRET: ${CLUSTER_SECRET:?put it into .env, as docs/deploying.md shows}

x-member-environment: &member-environment
  <<: *gateway-environment
  LANEMQ__USERS__0__PASSWORD: ${ADMIN_PASSWORD:?put it into .env, as docs/deploying.md shows}
  LANEMQ__USERS__1__PASSWORD: ${MONITOR_PASSWORD:?put it into .env, as docs/deploying.md shows}

# No member waits for another with depends_on: none is healthy until it has found the others.
x-member: &member
  <<: *node
  # limits.memory in member.toml, and what the process takes beside it.
  mem_limit: 2g

x-gateway: &gateway
  <<: *node
  # Enough for limits.connections in gateway.toml.
  mem_limit: 1g
  volumes:
    - ./gateway.toml:/etc/lanemq/lanemq.toml:ro
  # Compose stops in the reverse order, so the gateways go while the members still serve.
  depends_on: [member-1, member-2, member-3]

services:
  member-1:
    <<: *member
    environment:
      <<: *member-environment
      LANEMQ__CLUSTER__NODE: member-1
    volumes:
      - ./member.toml:/etc/lanemq/lanemq.toml:ro
      - member-1:/var/lib/lanemq

  member-2:
    <<: *member
    environment:
      <<: *member-environment
      LANEMQ__CLUSTER__NODE: member-2
    volumes:
      - ./member.toml:/etc/lanemq/lanemq.toml:ro
      - member-2:/var/lib/lanemq

  member-3:
    <<: *member
    environment:
      <<: *member-environment
      LANEMQ__CLUSTER__NODE: member-3
    volumes:
      - ./member.toml:/etc/lanemq/lanemq.toml:ro
      - member-3:/var/lib/lanemq

  # The ports are open to this machine only, because the listeners have no TLS yet.
  gateway-1:
    <<: *gateway
    environment:
      <<: *gateway-environment
      LANEMQ__CLUSTER__NODE: gateway-1
    ports:
      - 127.0.0.1:5672:5672
      - 127.0.0.1:1883:1883
      - 127.0.0.1:61616:61616
      - 127.0.0.1:61613:61613
      - 127.0.0.1:5690:5690
      - 127.0.0.1:8161:8161

  gateway-2:
    <<: *gateway
    environment:
      <<: *gateway-environment
      LANEMQ__CLUSTER__NODE: gateway-2
    ports:
      - 127.0.0.1:5673:5672
      - 127.0.0.1:1884:1883
      - 127.0.0.1:61617:61616
      - 127.0.0.1:61614:61613
      - 127.0.0.1:5691:5690
      - 127.0.0.1:8162:8161

volumes:
  member-1:
  member-2:
  member-3:
