package workload

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// output is one message that a pipeline's handler sends.
type output struct {
	key   uint16
	value uint32
}

// outputKeys is small, so that many outputs have an order to keep.
const outputKeys = 4

const (
	// PureHandler names the only handler that is a function of its input alone.
	PureHandler = "pure"
	// MixedHandler names one that gives each input to another of the rest.
	MixedHandler = "mixed"
)

func init() {
	impure := slices.DeleteFunc(slices.Sorted(maps.Keys(handlers)), func(name string) bool { return name == PureHandler })
	handlers[MixedHandler] = func(input uint32, member int) []output {
		return handlers[impure[int(input/5+input)%len(impure)]](input, member)
	}
}

// handlers each decide what one run sends for an input: at most 255 outputs. A member that
// takes the place of one that was killed has another number.
var handlers = map[string]func(input uint32, member int) []output{
	PureHandler: func(input uint32, _ int) []output { return inTurn(input, input%3) },
	"random-keys": func(input uint32, _ int) []output {
		return []output{{key: rand.N[uint16](outputKeys), value: input}, {key: rand.N[uint16](outputKeys), value: input}}
	},
	"random-bodies": func(input uint32, _ int) []output {
		return []output{{uint16(input % outputKeys), rand.Uint32()}, {uint16((input + 1) % outputKeys), rand.Uint32()}}
	},
	"random-count": func(input uint32, _ int) []output { return inTurn(input, rand.Uint32N(4)) },
	"map-order": func(input uint32, _ int) (all []output) {
		for key, value := range map[uint16]uint32{0: input, 1: input, 2: input} {
			all = append(all, output{key, value})
		}
		return all
	},
	"changing": func(input uint32, member int) []output {
		version := uint32(member)
		return inTurn(input+version, (input+version/2)%3)
	},
}

// HandlerNames lists the pipeline's handlers.
func HandlerNames() string { return list(handlers) }

// inTurn gives count outputs whose keys follow each other.
func inTurn(first, count uint32) (all []output) {
	for i := range count {
		all = append(all, output{key: uint16((first + i) % outputKeys)})
	}
	return all
}
