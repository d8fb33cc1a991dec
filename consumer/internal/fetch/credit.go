package fetch

// maxCredit is the most chunks that are asked for ahead, however small.
const maxCredit = 256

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

// grant gives credit: for one chunk while there is any room, and for more as
// far as they are likely to fit in half the share. It starts slowly, to learn
// their size, and grants in lumps, to save frames.
func (fl *flow) grant(room, share int) {
	if room <= 0 {
		return
	}
	target := max(1, min((room-share/2)/max(fl.chunkSize, itemCost), fl.received+1, maxCredit))
	if n := target - (fl.granted - fl.received); n > 0 && n >= target/4 {
		fl.granted += n
		fl.sub.Credit(n)
	}
}
