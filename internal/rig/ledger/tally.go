package ledger

// A Tally compares what a destination holds with the numbers that were sent.
type Tally struct {
	Sent     int `json:"sent"`
	Lost     int `json:"lost"`
	Repeated int `json:"repeated"`
	// OutOfOrder counts first copies that follow a later message of their key.
	OutOfOrder int `json:"out_of_order"`
}

// Count tallies stored numbers against those below sent. A number's key is its
// remainder by keys.
func Count(stored []uint32, sent, keys int) Tally {
	var h History
	for n := range uint32(sent) {
		h.Events = append(h.Events, Event{Kind: Sent, Number: n})
	}
	for _, n := range stored {
		h.Stored = append(h.Stored, Message{Number: n})
	}
	v := Check(h, Rules{Keys: keys})
	return Tally{Sent: v.Sent, Lost: v.Lost, Repeated: v.StoredTwice + v.Foreign, OutOfOrder: v.OutOfOrder}
}
