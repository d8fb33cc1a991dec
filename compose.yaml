# A 3-node RabbitMQ cluster for development, reachable from this machine only.
# This file is untested.
#
#   docker compose up --wait
#   export WARREN_URL=rabbitmq-stream://localhost:5552,rabbitmq-stream://localhost:5553,rabbitmq-stream://localhost:5554
#
# The management UI is at http://localhost:15672, as guest with password guest.
# It needs Compose 2.23.1 or later.
name: warren

x-node: &node
  image: rabbitmq:4.2-management
  environment:
    RABBITMQ_ERLANG_COOKIE: warren-development-only
  healthcheck:
    # As root, the tool could create a cookie file that the node cannot read.
    test: [CMD, gosu, rabbitmq, rabbitmq-diagnostics, --quiet, check_port_listener, "5552"]
    interval: 5s
    timeout: 10s
    retries: 30

x-plugins: &plugins { source: plugins, target: /etc/rabbitmq/enabled_plugins }
x-cluster: &cluster { source: cluster, target: /etc/rabbitmq/conf.d/20-cluster.conf }

# The nodes start together: after a full stop, none is ready without a majority.
services:
  rabbit-1:
    <<: *node
    hostname: rabbit-1
    ports: ["127.0.0.1:5552:5552", "127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    configs: [*plugins, *cluster, { source: port-1, target: /etc/rabbitmq/conf.d/30-port.conf }]
  rabbit-2:
    <<: *node
    hostname: rabbit-2
    ports: ["127.0.0.1:5553:5552", "127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    configs: [*plugins, *cluster, { source: port-2, target: /etc/rabbitmq/conf.d/30-port.conf }]
  rabbit-3:
    <<: *node
    hostname: rabbit-3
    ports: ["127.0.0.1:5554:5552", "127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    configs: [*plugins, *cluster, { source: port-3, target: /etc/rabbitmq/conf.d/30-port.conf }]

configs:
  plugins:
    content: |
      [rabbitmq_stream,rabbitmq_management,rabbitmq_stream_management,rabbitmq_shovel,rabbitmq_shovel_management].
  cluster:
    content: |
      cluster_formation.peer_discovery_backend = classic_config
      cluster_formation.classic_config.nodes.1 = rabbit@rabbit-1
      cluster_formation.classic_config.nodes.2 = rabbit@rabbit-2
      cluster_formation.classic_config.nodes.3 = rabbit@rabbit-3
      loopback_users.guest = false
      stream.advertised_host = localhost
  # Clients dial what a node advertises, so that is its published port.
  port-1:
    content: |
      stream.advertised_port = 5552
  port-2:
    content: |
      stream.advertised_port = 5553
  port-3:
    content: |
      stream.advertised_port = 5554
