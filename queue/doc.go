// Package queue reads and writes classic and quorum queues over AMQP 0-9-1.
//
// A [Reader] hands the messages of one or many queues to a handler, and
// acknowledges each after it is handled or at a checkpoint. A [Publisher] sends
// messages and reports what the broker confirmed. Each has a connection of its
// own, which it restores together with its channels, topology and consumers.
// [Decode] and [Typed] apply the codecs that streams use.
package queue
