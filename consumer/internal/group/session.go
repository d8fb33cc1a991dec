package group

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/sac"
)

const (
	// maxSlots is the most members that a roster takes. Further ones are spares.
	maxSlots = 1024
	// slotsAhead is how many slots are asked for beyond those that are known.
	slotsAhead = 4
)

// session is a consumer's time on the roster over one connection to the leader of the
// roster's partition. It holds the member's own lock, and waits at those of the others.
type session struct {
	cfg    Config
	name   note.Roster
	roster *sac.Roster

	ctx   context.Context // ends with any of its attachments
	end   context.CancelCauseFunc
	notes *conn.Attachment
	locks sync.WaitGroup

	watched map[sac.Session]context.CancelFunc
	freed   chan sac.Session

	slots []sac.Entry
	seen  sac.Roll // before the slots were last read
	roll  sac.Roll // after that
	calls bool     // it is to call the roll
}

// openSession returns once the member has its lock. The others may wait for that as soon
// as they see its entry, and must not be first.
func openSession(ctx context.Context, cfg Config, roster *sac.Roster, notes *conn.Attachment) (*session, error) {
	s := &session{
		cfg: cfg, name: cfg.roster(), roster: roster, notes: notes, calls: true,
		watched: map[sac.Session]context.CancelFunc{}, freed: make(chan sac.Session),
	}
	s.ctx, s.end = context.WithCancelCause(ctx)
	stop := context.AfterFunc(notes.Context(), func() { s.end(context.Cause(notes.Context())) })
	context.AfterFunc(s.ctx, func() { stop() })

	properties := conn.LockProperties(s.name.Session(int64(roster.NewSession())))
	properties[note.MemberProperty], properties[note.RosterProperty] = memberName(cfg.Pool), s.name.Roll()
	held := make(chan struct{})
	s.locks.Go(func() {
		s.atLock(s.ctx, properties, func(ctx context.Context) {
			close(held)
			<-ctx.Done()
		})
	})
	select {
	case <-held:
		return s, nil
	case <-s.ctx.Done():
		return nil, s.close(nil)
	}
}

// close gives the first cause of the session's end.
func (s *session) close(cause error) error {
	s.end(cause)
	s.locks.Wait()
	return context.Cause(s.ctx)
}

// atLock subscribes to a lock, calls chosen when it has that, and leaves. A failure ends the session.
func (s *session) atLock(ctx context.Context, properties map[string]string, chosen func(context.Context)) {
	recovery := conn.Recovery{Pool: s.cfg.Pool, Stream: s.notes.Stream(), Role: conn.Locking, Persist: true}
	a, err := recovery.Attach(ctx, func(*conn.Attachment) error { return nil })
	if err == nil {
		defer a.Release()
		err = awaitLock(ctx, a, properties, chosen)
	}
	if err != nil && ctx.Err() == nil {
		s.end(err)
	}
}

func awaitLock(ctx context.Context, a *conn.Attachment, properties map[string]string, chosen func(context.Context)) error {
	ctx, cancel := a.Bind(ctx)
	defer cancel()
	sub, activated, err := a.RequestLock(ctx, properties)
	if err != nil {
		return err
	}
	defer sub.Close()
	select {
	case <-activated:
		chosen(ctx)
	case <-ctx.Done():
	}
	return context.Cause(a.Context())
}

// watch waits at the lock of each other session that may live, and of no other.
func (s *session) watch() {
	sessions := s.roster.Sessions()
	for other, stop := range s.watched {
		if !slices.Contains(sessions, other) {
			stop()
			delete(s.watched, other)
		}
	}
	for _, other := range sessions {
		if s.watched[other] != nil {
			continue
		}
		ctx, stop := context.WithCancel(s.ctx)
		s.watched[other] = stop
		s.locks.Go(func() {
			free := false
			s.atLock(ctx, conn.LockProperties(s.name.Session(int64(other))), func(context.Context) { free = true })
			if free { // The next that waits has heard too by now.
				select {
				case s.freed <- other:
				case <-ctx.Done():
				}
			}
		})
	}
}

// attend answers the roll if it has been called, and calls it if the member's place on the
// roster has changed. It reports whether either has happened.
func (s *session) attend(partitions int) (called bool, err error) {
	first := s.seen == 0 && s.slots == nil
	value, _, err := s.notes.QueryOffset(s.ctx, s.name.Roll(), s.notes.Stream())
	if err != nil {
		return false, err
	}
	called, s.seen = sac.Roll(value) != s.seen, sac.Roll(value)
	if first || called || s.calls || s.roster.Awaits() {
		if err := s.read(); err != nil {
			return false, err
		}
	}
	slot, taken := s.roster.Slot()
	if slot >= maxSlots || first && !taken && len(s.slots) > 0 { // Its next look shows which slots are left over.
		return called, nil
	}
	entry := s.roster.Entry(s.roll, partitions)
	if s.calls = s.calls || !taken || entry.HasNews(s.slots[slot]); !s.calls && entry == s.slots[slot] {
		return called, nil
	}
	if s.calls {
		s.roll = s.roll.Next()
	}
	s.notes.SendOffset(s.name.Slot(slot), s.notes.Stream(), int64(s.roster.Entry(s.roll, partitions)))
	if s.calls {
		s.notes.SendOffset(s.name.Roll(), s.notes.Stream(), int64(s.roll))
		called, s.seen, s.calls = true, s.roll, false
	}
	return called, s.read()
}

func (s *session) read() (err error) {
	if s.slots, s.roll, err = readRoster(s.ctx, s.notes, s.name, len(s.slots)); err != nil {
		return err
	}
	s.roster.Read(time.Now(), s.slots, s.roll)
	s.watch()
	return nil
}

// readRoster reads the slots, of which so many are known, and then the roll.
func readRoster(ctx context.Context, a *conn.Attachment, name note.Roster, known int) (slots []sac.Entry, roll sac.Roll, err error) {
	for ; known < 2*maxSlots; known = 2*known + slotsAhead {
		var names []string
		for i := range known + slotsAhead {
			names = append(names, name.Slot(i))
		}
		stored, err := a.QueryOffsets(ctx, a.Stream(), append(names, name.Roll())...)
		if err != nil {
			return nil, 0, err
		}
		slots = []sac.Entry{}
		for _, slot := range stored[:len(names)] {
			if !slot.Found {
				return slots, sac.Roll(stored[len(names)].Offset), nil
			}
			slots = append(slots, sac.Entry(slot.Offset))
		}
	}
	return nil, 0, errs.Invalid("the group's roster has over %d slots, so something else stores offsets under its names: use another group name", maxSlots)
}
