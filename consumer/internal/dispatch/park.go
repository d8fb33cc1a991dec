package dispatch

import (
	"context"
	"slices"
	"sync"
)

// lot has a dispatcher's parked messages, and what the user has ruled of them.
type lot struct {
	mu      sync.Mutex
	parked  map[int64]parking // by their first offsets
	rulings []ruling
}

// parking is a parked message or batch.
type parking struct {
	last int64
	wake context.CancelFunc // ends the wait of a message that is alone
}

// ruling discards the first message that fails from one offset through another.
type ruling struct {
	from, through int64
	discard       DiscardFunc
}

// park holds the partition until it is resumed, and lends its quota meanwhile. It reports whether
// the message, if it is alone, is to be discarded without another try.
func (d *Dispatcher) park(f *Failure, last int64, quota int, alone bool) (discard bool, err error) {
	waiting, wake := context.WithCancel(d.intake)
	defer wake()
	if !alone {
		wake = nil
	}
	d.lot.mu.Lock()
	if d.lot.parked == nil {
		d.lot.parked = map[int64]parking{}
	}
	d.lot.parked[f.Offset] = parking{last, wake}
	d.failing.Store(f)
	d.cfg.Gate.Set(Parked, true)
	d.lot.mu.Unlock()

	err = d.cfg.Policy.Park(d.ctx, f)
	resumed := err == nil && d.cfg.Quota.without(d.intake, quota, func() bool {
		d.cfg.Gate.Wait(waiting, anyReason)
		return d.intake.Err() == nil
	})
	d.lot.mu.Lock()
	delete(d.lot.parked, f.Offset)
	d.lot.mu.Unlock()
	if err == nil && !resumed {
		err = ErrStopped
	}
	return err == nil && alone && d.ruled(f.Offset, false) != nil, err
}

// Unpark has the message that is parked at an offset discarded, and the partition go on. Of a batch,
// that is the first message that fails by itself. It reports false if nothing is parked there.
func (d *Dispatcher) Unpark(offset int64, discard DiscardFunc) bool {
	d.lot.mu.Lock()
	defer d.lot.mu.Unlock()
	p, parked := d.lot.parked[offset]
	if !parked {
		return false
	}
	delete(d.lot.parked, offset)
	if p.wake != nil {
		defer p.wake()
	}
	d.lot.rulings = append(d.lot.rulings, ruling{offset, p.last, discard})
	d.cfg.Gate.Set(Parked, false)
	return true
}

// ruled finds a ruling for an offset, or gives nil. One that is used is gone.
func (d *Dispatcher) ruled(offset int64, use bool) DiscardFunc {
	d.lot.mu.Lock()
	defer d.lot.mu.Unlock()
	d.lot.rulings = slices.DeleteFunc(d.lot.rulings, func(r ruling) bool { return r.through <= d.Handled() })
	for i, r := range d.lot.rulings {
		if r.from <= offset && offset <= r.through {
			if use {
				d.lot.rulings = slices.Delete(d.lot.rulings, i, i+1)
			}
			return r.discard
		}
	}
	return nil
}
