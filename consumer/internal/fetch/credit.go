package fetch

import "time"

const (
	// maxCredit is the most chunks that are asked for ahead, however small.
	maxCredit = 4096
	// growth is how many more may be asked for with each that has come: the least on a
	// short link, where a slow start costs nothing, and the most on a long one.
	minGrowth, maxGrowth = 0.5, 10
	// longLink is the round trip from which the whole share is read ahead.
	longLink = 15 * time.Millisecond
	// firstChunk is the size that is expected before any has come.
	firstChunk = 1 << 20
)

// flow is the credit of one subscription.
type flow struct {
	sub               Subscription
	granted, received int
	chunkSize         int // a recent maximum
	roundTrip         time.Duration
}

func (fl *flow) arrived(size int) {
	fl.received++
	fl.chunkSize = max(size, fl.chunkSize-fl.chunkSize/16)
}

// ahead is how much of a share may be unread or on its way: a quarter on a short link, and more
// with its delay. The collector lets the heap grow to twice what is live, so each byte costs two.
func (fl *flow) ahead(share int) int {
	return max(int(float64(share)*fl.byDelay(0.25, 1)), 1)
}

func (fl *flow) byDelay(short, long float64) float64 {
	return short + (long-short)*min(float64(fl.roundTrip)/float64(longLink), 1)
}

// grant gives credit: for one chunk while there is any room, and for as many as are
// likely to fill it, which is what keeps a long link busy. It starts slowly, to learn
// their size, and grants in lumps, to save frames.
func (fl *flow) grant(room int) {
	if room <= 0 {
		return
	}
	size := max(fl.chunkSize, itemCost)
	target := min((room+size-1)/size, 1+int(float64(fl.received)*fl.byDelay(minGrowth, maxGrowth)), maxCredit)
	if fl.chunkSize == 0 { // A long link would spend its first round trips on one chunk each.
		target = max(target, int(fl.byDelay(0, float64(room/firstChunk))))
	}
	if n := target - (fl.granted - fl.received); n > 0 && n >= target/8 {
		fl.granted += n
		fl.sub.Credit(n)
	}
}
