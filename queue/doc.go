// Package queue reads and writes classic and quorum queues over AMQP 0-9-1.
//
// A [Reader] hands the messages of one or many queues to a handler, and
// acknowledges each after it is handled or at a checkpoint. A [Publisher] sends
// messages and reports what the broker confirmed. Each has a connection of its
// own, which it restores together with its channels, topology and consumers.
// [Decode] and [Typed] apply the codecs that streams use.
//
// # Recovery
//
// If the reader cannot start, Run returns the error at once. After that it recovers by itself, and it
// retries a refused login or connection for as long as the refusal lasts.
//
// If one queue cannot be had again, the others go on, and Connection.Hooks.Retrying and the log say why.
// Run returns that error when it ends, or when no queue is left. In the second case the refusal must have
// lasted 3 s, because a node that is starting can deny a queue that it has.
//
// After a lost connection, the broker may still hold the queue's oldest messages for the reader's former
// consumer. To keep their order, the reader waits until the queue has no more other consumers than before.
// It counts them every 5 s, and waits for at most 135 s or three heartbeats, whichever is longer.
//
// # Streams, and the type of a queue
//
// A reader can also read a stream as if it were a queue. After a reconnect, it goes on from the first
// offset that it had not acknowledged. It stores no offset, so a new Run starts where the argument
// x-stream-offset says. Use package consumer to keep offsets.
//
// Unless it declares the queue in the mode declare, the reader learns the queue's type by asking for a
// subscription that the broker refuses. The broker logs a precondition_failed channel error for that, once
// for each subscription. It is harmless.
//
// # A quorum queue's delivery limit
//
// From RabbitMQ 4.0, a quorum queue drops a message after 20 redeliveries, unless it has a dead-letter
// exchange or DeliveryLimit: -1. Whenever a reader stops, the broker counts one redelivery against every
// message that the reader had prefetched. One message that makes a service restart again and again could
// therefore cost all the messages behind it.
//
// To prevent that, a reader that is the queue's only consumer takes one message at a time for as long as it
// gets messages that have come back twice or more. Under AckManual, it gets the next such message only when
// you have acknowledged or rejected the last.
//
// Before it handles a message that is on its last delivery, the reader sets it aside: it copies it to the
// queue NAME.set-aside, which it declares, and logs a warning. A stopping reader does the same for such
// messages that it has prefetched. The copy has the headers x-failed-exchange and x-failed-routing-key, and
// no expiration or user id. If the copy fails, a handler's error does not end the run. The reader holds the
// message, and Connection.Hooks.Retrying says why, until the copy succeeds.
//
//   - The copy stays even if that last delivery succeeds. Once you have mended the cause, a shovel can move
//     the copies back.
//   - The reader learns the limit and the dead-letter exchange from the queue's arguments, which takes the
//     configure permission, and otherwise assumes 20. AMQP does not show policies, so give a policy that
//     lowers the limit a dead-letter exchange too.
//   - If the reader stops while it takes one message at a time, the message in hand loses its place. The
//     broker puts it behind those that came back earlier. Where order matters more, declare the queue with
//     DeliveryLimit: -1, and the reader always takes its full prefetch.
//   - Under requeue, the reader keeps a bad message between tries. The message still uses up one delivery
//     at each restart, and one at each of the broker's consumer_timeout (30 minutes by default).
//
// # Later versions of RabbitMQ
//
// Warren is tested up to 4.2.5, and later versions are untested. The changes below were read in the
// broker's source. The first three are tested by imitating them.
//
//   - 4.2.6: Checking that a queue or exchange exists needs the configure permission. Readers, publishers
//     and shovels go on without the check. Inspect, Declare and src-delete-after: queue-length need the
//     permission.
//   - 4.3: A transient queue must be exclusive. Declaring one that is not gives ErrConflict, with the
//     remedy.
//   - 4.3: A quorum queue keeps a lost node's unacknowledged messages for 60 s. A reader or shovel that
//     was on that node waits until the node is back, or for 135 s.
//   - 4.3: A quorum queue gives a message without a priority the priority 4. Warren sends a priority of 0
//     as none, so use 1 for the lowest.
//   - 4.3: basic.nack does not count towards the delivery limit. Nothing changes, since Delivery.Reject
//     sends basic.reject, which counts on every version.
//
// # Limits
//
//   - a config file: 4 MiB, nested 64 levels; 200,000 values and 8 MiB of text once aliases and variables
//     are expanded
//   - an input line: 16 MiB
//   - a compressed body, once inflated: 64 MiB
//   - a name, routing key or text property: 255 bytes
//   - headers: nested 32 levels, 8,192 values in a table or array, and one frame (128 KiB by default) with
//     the properties
//
// A publisher refuses a message that is past these limits. If another client has queued one, the reader
// stops with an error whatever its policy, and the message stays in its queue. The reason is that
// amqp091-go, which the package uses, cannot read past such a message.
package queue
