package growth

import (
	"reflect"
	"testing"
)

func TestABarrierCoversExactlyThePartitionsThatCanShareAKey(t *testing.T) {
	for former := 1; former <= 12; former++ {
		for count := 1; count <= 12; count++ {
			s := Switch{Count: count, Counts: []int{former}}
			for range max(former, count) {
				s.Barrier = append(s.Barrier, 1)
			}
			shares := map[[2]int]bool{}
			for hash := range former * count {
				shares[[2]int{hash % count, hash % former}] = true
			}
			for partition := range count {
				for other, offset := range s.For(partition) {
					if want := other == partition || shares[[2]int{partition, other}]; want != (offset > 0) {
						t.Fatalf("from %d to %d partitions, %d waits for %v", former, count, partition, s.For(partition))
					}
				}
			}
		}
	}
}

func FuzzSwitch(f *testing.F) {
	want := Switch{Count: 3, Counts: []int{1, 3}, By: 1<<32 - 1, Deadline: 1 << 41, Final: true, Barrier: Barrier{300, 0, 7}, From: Barrier{310, 0, 7}}
	if got := parseSwitch(want.encode()); !reflect.DeepEqual(got, want) {
		f.Fatalf("got %+v", got)
	}
	f.Add(want.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		s := parseSwitch(b)
		Before([]Switch{s}, 1, 1<<40)
		if again := parseSwitch(s.encode()); !reflect.DeepEqual(again, s) {
			t.Errorf("%+v is read back as %+v", s, again)
		}
	})
}
