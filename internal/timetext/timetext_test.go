package timetext_test

import (
	"testing"
	"time"

	"github.com/warren/warren/internal/timetext"
)

var nineOClock = []string{
	"2026-01-31T09:00:00Z", "2026-01-31t09:00z", "2026-01-31 09:00:00 UTC", "2026-01-31T09:00:00GMT", "2026-01-31T10:00:00+0100",
	"2026-01-31 10:00:00+01", "2026-01-31 03:30:00.000 -05:30", "2026-01-31 10:00:00 +0100 CET", "2026-01-31 10:00 UTC+01:00",
}

func TestZonesAreReadOrRefused(t *testing.T) {
	for _, text := range nineOClock {
		if got, err := timetext.Parse(text); err != nil || !got.Equal(time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC)) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"2026-01-31", "2026-01-31 09:00:00", "2026-01-31 09:00:00 CST", "2026-02-30 09:00 UTC", "2026-01-31 09:00 +1"} {
		if got, err := timetext.Parse(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range nineOClock {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if want, err := time.Parse(time.RFC3339, text); err == nil {
			if got, err := timetext.Parse(text); err != nil || !got.Equal(want) {
				t.Errorf("%q gave %v, %v", text, got, err)
			}
		}
	})
}
