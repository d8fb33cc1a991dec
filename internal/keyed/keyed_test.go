package keyed

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func bound(t *testing.T, specs []*Spec, changes ...[]byte) (*Store, []byte) {
	t.Helper()
	s := new(Store)
	if err := s.Restore(slices.Concat(changes...)); err != nil {
		t.Fatal(err)
	}
	defined, err := s.Bind(specs)
	if err != nil {
		t.Fatal(err)
	}
	return s, defined
}

func contents(s *Store) map[string]string {
	found := map[string]string{}
	for item := range s.All {
		found[item.Name+item.Key] = fmt.Sprintf("%v %d", item.Value, item.Due)
	}
	return found
}

// A snapshot, later ones that add to it, and the changes from any earlier point on make the same
// state as all runs that were committed.
func TestAnyWayOfRestoringGivesTheSameState(t *testing.T) {
	specs := []*Spec{{Name: "a", Kind: Value}, {Name: "b", Kind: EventTimer}}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, defined := bound(t, specs)
		var (
			tx        Tx
			log       = [][]byte{defined}
			snapshots []byte
			since     int
			model     = map[string]string{}
			dues      = map[string]int64{}
		)
		for range 300 {
			key := strings.Repeat("k", random.IntN(6+int(seed%3)*20))
			tx.Begin(s, key, true, 0, 0)
			next, nextDues := maps.Clone(model), maps.Clone(dues)
			for range random.IntN(4) {
				spec := specs[random.IntN(len(specs))]
				slot, name := tx.Slot(spec), spec.Name+key
				if slot.Found != (next[name] != "") || slot.Found && fmt.Sprintf("%v %d", slot.Value, slot.Due) != next[name] {
					t.Fatalf("seed %d: %s is %v, and should be %s", seed, name, slot.Value, next[name])
				}
				if random.IntN(3) == 0 {
					slot.Delete()
					delete(next, name)
					delete(nextDues, name)
					continue
				}
				value, due := append(slot.Buffer(), bytes.Repeat([]byte{byte(random.Int())}, random.IntN(60))...), []int64{Never, random.Int64N(50) - 9}[random.IntN(2)]
				slot.Set(value, due)
				next[name], nextDues[name] = fmt.Sprintf("%v %d", value, due), due
			}
			if changes, growth := tx.Changes(nil); random.IntN(5) > 0 {
				before := s.Memory()
				tx.Commit()
				if log, model, dues = append(log, changes), next, nextDues; s.Memory() != before+growth {
					t.Fatalf("seed %d: it has grown by %d, and not by %d", seed, s.Memory()-before, growth)
				}
			}
			if random.IntN(20) == 0 {
				whole := snapshots == nil || random.IntN(3) == 0
				if whole {
					snapshots = nil
				}
				since = max(len(log)-random.IntN(4), 0)
				_ = s.Snapshot(nil, whole, func(piece []byte) error { snapshots = append(snapshots, piece...); return nil })
			}
		}
		restored, _ := bound(t, specs, snapshots, slices.Concat(log[since:]...))
		for _, store := range []*Store{s, restored} {
			if due, _ := store.Due(); !maps.Equal(contents(store), model) || store.Memory() != s.Memory() || due != slices.Min(slices.AppendSeq([]int64{Never}, maps.Values(dues))) {
				t.Fatalf("seed %d: it has %v, due at %d, and should have %v", seed, contents(store), due, model)
			}
		}
	}
}

// stored defines a table, sets three keys, one with a time, deletes one, and has a mark.
const stored = "\x04\x01\x01t\x01\x01" + "\x01\x01\x01a\x02vv" + "\x02\x01\x01b\x00\x0e" + "\x01\x01\x01c\x00" + "\x03\x01\x01c\x00" + "\x01\x00\x01m\x01x"

func TestTheFormat(t *testing.T) {
	var s Store
	err := s.Restore([]byte(stored))
	if marks := s.TakeMarks(); err != nil || string(marks["m"]) != "x" || !maps.Equal(contents(&s), map[string]string{"ta": fmt.Sprintf("%v %d", []byte("vv"), int64(Never)), "tb": "[] 7"}) {
		t.Errorf("it reads %v and %q: %v", contents(&s), marks, err)
	}
}

func FuzzRestore(f *testing.F) {
	f.Add([]byte(stored))
	f.Fuzz(func(t *testing.T, changes []byte) {
		var s, again Store
		if s.Restore(changes) != nil {
			return
		}
		s.TakeMarks()
		if err := s.Snapshot(nil, true, again.Restore); err != nil || !maps.Equal(contents(&s), contents(&again)) {
			t.Fatalf("its snapshot gives %v in place of %v: %v", contents(&again), contents(&s), err)
		}
	})
}

func TestDeletedAndOutgrownValuesGiveTheirMemoryBack(t *testing.T) {
	spec := &Spec{Name: "a", Kind: Value}
	s, _ := bound(t, []*Spec{spec})
	var tx Tx
	const keys = 500
	for n := range 100 * keys {
		tx.Begin(s, strconv.Itoa(n%keys), true, 0, 0)
		slot := tx.Slot(spec)
		if want := bytes.Repeat([]byte{byte(n - keys)}, n/keys%10*300); !bytes.Equal(slot.Value, want) {
			t.Fatalf("run %d finds %d bytes in place of %d", n, len(slot.Value), len(want))
		}
		if slot.Set(append(slot.Buffer(), bytes.Repeat([]byte{byte(n)}, (n/keys%10+1)*300)...), Never); n/keys%10 == 9 {
			slot.Delete()
		}
		if tx.Commit(); n%5000 == 0 {
			_ = s.Snapshot(nil, false, func([]byte) error { return nil })
		}
		if s.held > 6<<20 || len(s.all) > 3*keys {
			t.Fatalf("after run %d it holds %d bytes in %d cells", n, s.held, len(s.all))
		}
	}
}
