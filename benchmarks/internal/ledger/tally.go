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
	t := Tally{Sent: sent, Lost: sent}
	seen, latest := make([]bool, sent), make([]uint32, keys)
	for _, n := range stored {
		if int(n) >= sent || seen[n] {
			t.Repeated++
			continue
		}
		seen[n] = true
		t.Lost--
		key := int(n) % keys
		if n < latest[key] {
			t.OutOfOrder++
		}
		latest[key] = max(latest[key], n)
	}
	return t
}
