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
package shovel
