// Package shovel moves messages between brokers, queues and streams.
//
// A [Shovel] runs one [Definition], which has the keys of RabbitMQ's dynamic
// shovels and may have a stream or super stream at either end. A [Manager] runs
// many, keeps them across restarts and serves the Shovel plugin's HTTP routes.
// [NewIngest] moves one or many queues into a super stream, with deduplication.
//
// By default a message is acknowledged at its source only after its
// destination has confirmed it, so a failure may repeat a message but does not
// lose one.
//
// # Between queues and streams
//
// A queue's messages are in the AMQP 0-9-1 format, and a stream's are in AMQP 1.0. A shovel never changes a
// body, and it maps the properties as RabbitMQ 4.2 does. Earlier versions of RabbitMQ differ in that they
// copy reply-to as it is.
//
//   - message id, correlation id, user id, content type and encoding, priority: the same
//   - timestamp, expiration, delivery mode, app id: CreationTime, TTL, Durable, GroupID
//   - reply-to: ReplyTo, as /queues/NAME
//   - exchange, routing key, type: the annotations x-exchange, x-routing-key, x-basic-type
//   - headers named x-...: annotations
//   - other headers: Headers
//
// An AMQP 1.0 body that is a value or a sequence has the type amqp-1.0 in a queue, and gets its own form
// back in a stream.
//
// Warren adds three things to the broker's mapping:
//
//   - The broker drops other headers that are arrays or tables. Warren carries them in the annotation
//     x-warren-headers.
//   - A stream message's key becomes the header x-key. A message with no routing key is routed by its key,
//     or if it has none, by its partition's name.
//   - A message that a stream client wrote is persistent in a queue.
//
// # The state file
//
// A manager's state file keeps the dynamic shovels, with their passwords, across restarts. The file is
// replaced atomically, and only its owner can read it. On Unix, a lock on FILE.lock keeps a second process
// out. The format is JSON, and its version is 1:
//
//	{"version": 1, "shovels": [{"vhost": "/", "name": "orders", "value": {"src-uri": ["amqp://a"], "src-queue": "q", "dest-uri": ["amqp://b"]}}]}
//
// A file of another version is refused and left alone. A definition that is not valid shows as terminated
// and stays in the file, while the others start.
//
// # Differences from the plugin
//
//   - Protocols. The plugin: also amqp10, and local from 4.2. Warren: those and their keys, such as
//     src-address, are refused; adds stream.
//   - src-delete-after-duration, from 4.3.5. The plugin: ends the shovel after a time. Warren: is refused.
//   - A stream as src-queue. The plugin: is read, with no stored offset. Warren: is refused: use
//     src-super-stream.
//   - amqp:// without a host. The plugin: its own broker. Warren: guest on localhost:5672.
//   - A list of URIs. The plugin: picks one at random. Warren: tries them in order.
//   - URI parameters. The plugin: the Erlang client's. Warren: those listed; certificates are always
//     verified.
//   - An unroutable message under on-confirm. The plugin: is acknowledged and dropped. Warren: stays at the
//     source.
//   - A nacked message. The plugin: goes back to the source queue. Warren: is held and sent again.
//   - An exchange source's backlog. The plugin: is lost on a reconnect. Warren: is kept for a day.
//   - src-prefetch-count: 0. The plugin: no limit. Warren: the default, 1000.
//   - no-ack. The plugin: no limit on messages in transit. Warren: the prefetch still applies.
//   - A finished shovel. The plugin: disappears. Warren: leaves the state file, and shows as stopped until
//     it is deleted or the process ends.
//   - A shovel that cannot connect. The plugin: terminated or unlisted between attempts. Warren: starting.
//   - Its own source as the destination. The plugin: runs. Warren: is refused.
//   - shovelled-by in x-shovelled. The plugin: the cluster's name. Warren: warren@HOST.
//   - The property cluster_id. The plugin: carried, and can be set. Warren: dropped, and refused in
//     dest-publish-properties.
//   - A priority of 0, or an empty text property. The plugin: carried. Warren: arrives unset.
//   - The virtual host in a route. The plugin: must exist, and limits access. Warren: a label.
//   - GET of a definition. The plugin: shows passwords. Warren: hides them.
//
// # Limits
//
//   - a config file or definition: 4 MiB, nested 64 levels
//   - an HTTP body: 1 MiB
//   - shovels in one process: 1,000
//   - a name, with its virtual host: 200 bytes
//   - headers: as in package queue
//
// # Loops
//
// A shovel whose destination is its own source is refused. Two different URIs can name one broker, so when
// the names would make a loop, the shovel creates warren.shovel.probe.* for a moment at one end and looks
// for it at the other. It cannot find a loop that goes through other bindings, and it cannot check with an
// account that may not create that name.
package shovel
