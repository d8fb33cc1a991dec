package partition

import (
	"math"
	"math/bits"
)

// seed is the one that all of RabbitMQ's stream clients use.
const seed = 104729

// Index is the partition, out of n, that [Hash] gives a key: its 32-bit
// MurmurHash3 with seed 104729, modulo n. It is 0 when n is below 1.
func Index(key string, n int) int {
	if n < 1 {
		return 0
	}
	return int(murmur3(key) % uint32(min(uint64(n), math.MaxUint32))) // A 32-bit division is much the faster.
}

// murmur3 is written out because it runs for every message. It takes a string
// as it is, and needs no digest to be shared among goroutines; BenchmarkRouting
// in internal/e2e compares it with the library's.
func murmur3(s string) uint32 {
	scramble := func(k uint32) uint32 { return bits.RotateLeft32(k*0xcc9e2d51, 15) * 0x1b873593 }
	h, length := uint32(seed), uint32(len(s))
	for ; len(s) >= 4; s = s[4:] {
		h ^= scramble(uint32(s[0]) | uint32(s[1])<<8 | uint32(s[2])<<16 | uint32(s[3])<<24)
		h = bits.RotateLeft32(h, 13)*5 + 0xe6546b64
	}
	var tail uint32
	for i := range len(s) {
		tail |= uint32(s[i]) << (8 * i)
	}
	h ^= scramble(tail) ^ length
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13) * 0xc2b2ae35
	return h ^ h>>16
}
