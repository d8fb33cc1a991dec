package fault

import (
	"slices"
	"strings"
	"testing"
)

func TestScheduleFollowsItsSeed(t *testing.T) {
	draw := func(seed uint64) (names []string) {
		faults, err := Schedule(seed, 50, Partitions, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range faults {
			names = append(names, f.Name)
		}
		return names
	}
	one := draw(1)
	if !slices.Equal(one, draw(1)) || slices.Equal(one, draw(2)) {
		t.Error("the seed does not decide the schedule")
	}
	for _, kind := range faultKinds {
		if n := strings.Count(strings.Join(one, " "), kind.Name); n != 10 {
			t.Errorf("%d of 50 faults are %s", n, kind.Name)
		}
	}
	faults, err := Schedule(1, 8, Partitions, []string{"cut:3", "kill"})
	if kills := slices.DeleteFunc(faults, func(f Fault) bool { return f.Name == "cut" }); err != nil || len(kills) != 2 {
		t.Errorf("%d kills in two rounds, %v", len(kills), err)
	}
	if _, err := Schedule(1, 8, Partitions, []string{"cut:0"}); err == nil {
		t.Error("a count of 0 was taken")
	}
}
