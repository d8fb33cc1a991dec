package fetch

const (
	// maxCredit is the most chunks that are asked for ahead, however small.
	maxCredit = 4096
	// growth is how many more may be asked for with each that has come.
	growth = 7
)

// flow is the credit of one subscription.
type flow struct {
	sub               Subscription
	granted, received int
	chunkSize         int // a recent maximum
}

func (fl *flow) arrived(size int) {
	fl.received++
	fl.chunkSize = max(size, fl.chunkSize-fl.chunkSize/16)
}

// grant gives credit: for one chunk while there is any room, and for as many as are
// likely to fill it, which is what keeps a long link busy. It starts slowly, to learn
// their size, and grants in lumps, to save frames.
func (fl *flow) grant(room int) {
	if room <= 0 {
		return
	}
	size := max(fl.chunkSize, itemCost)
	target := min((room+size-1)/size, 1+fl.received*growth, maxCredit)
	if n := target - (fl.granted - fl.received); n > 0 && n >= target/8 {
		fl.granted += n
		fl.sub.Credit(n)
	}
}
