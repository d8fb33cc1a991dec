package raw

import (
	"bytes"
	"testing"
)

func FuzzChunk(f *testing.F) {
	data := fields(nil).message([]byte("body"))
	whole := append(make([]byte, 1+chunkHeader), data...)
	be.PutUint32(whole[1+36:], uint32(len(data)))
	f.Add(whole)
	f.Add(whole[:len(whole)-1])
	f.Fuzz(func(t *testing.T, b []byte) {
		c, err := parseChunk(b)
		if err != nil {
			return
		}
		var again fields
		if c.Messages(func(m []byte) { again = append(again.u32(len(m)), m...) }) == nil && !bytes.Equal(again, c.Data) {
			t.Errorf("the messages are %x, the data is %x", again, c.Data)
		}
	})
}
