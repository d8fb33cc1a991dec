package access

// Watcher is a consumer's processor that is told what its partition has beside messages. It is
// told on the goroutine that handles them, somewhat ahead, and also of messages that are left out.
type Watcher interface {
	// Unnoted says, before any message, that the partition was last committed by a member that
	// keeps no bookmark, and so none of a pipeline's numbering either.
	Unnoted()
	// Epoch says where the messages of a new leader begin.
	Epoch(offset int64, epoch uint64)
	// Barrier says that a message carries a barrier. The bytes are valid during the call.
	Barrier(offset int64, barrier []byte)
}
