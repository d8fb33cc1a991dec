package fetch

import (
	"strconv"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Filter removes what the broker's Bloom filters, which select whole chunks,
// let through. A nil one wants everything.
type Filter struct {
	values  []string
	wanted  map[string]bool // "" stands for no value
	valueOf func(*superstream.Delivery) string
}

// NewFilter returns nil if there are no values. valueOf may be nil.
func NewFilter(values []string, matchUnfiltered bool, valueOf func(*superstream.Delivery) string) *Filter {
	if len(values) == 0 {
		return nil
	}
	f := &Filter{values: values, wanted: map[string]bool{"": matchUnfiltered}, valueOf: valueOf}
	for _, value := range values {
		f.wanted[value] = true
	}
	return f
}

// properties are those of a feed's subscription.
func (f *Filter) properties() map[string]string {
	properties := map[string]string{"chunk_selector": "all"}
	if f != nil {
		for i, value := range f.values {
			properties["filter."+strconv.Itoa(i)] = value
		}
		properties["match-unfiltered"] = strconv.FormatBool(f.wanted[""])
	}
	return properties
}

// match reports whether d is wanted, and whether it has a filter value at all.
func (f *Filter) match(d *superstream.Delivery) (wanted, labelled bool) {
	if f.valueOf != nil {
		return f.wanted[f.valueOf(d)], true
	}
	value, _ := amqp10.Label(d.Raw, amqp10.FilterAnnotation)
	return f.wanted[string(value)], len(value) > 0 || f.wanted[""]
}

var errUnlabelled = errs.Invalid("consumer.Config.FilterValueOf is not set, and the producer of these messages gave the broker filter values without putting them in the messages: set it")
