package streamlog

import "testing"

func TestAFilterTakesTheBrokersOwnChunksAsUnfiltered(t *testing.T) {
	own := &Chunk{Kind: Tracking}
	for _, matchUnfiltered := range []bool{false, true} {
		s := Selector{All: true, Filters: []string{"a"}, MatchUnfiltered: matchUnfiltered}
		if got := s.Wants(own); got != matchUnfiltered {
			t.Errorf("with MatchUnfiltered %v, Wants is %v", matchUnfiltered, got)
		}
	}
}
