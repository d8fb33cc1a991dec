package consumer

import (
	"strconv"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/superstream"
)

// filter removes what the broker's Bloom filters, which select whole chunks,
// let through. A nil one wants everything.
type filter struct {
	cfg    *Config
	values map[string]bool
}

func newFilter(cfg *Config) *filter {
	if len(cfg.Filter) == 0 {
		return nil
	}
	f := &filter{cfg: cfg, values: map[string]bool{"": cfg.MatchUnfiltered}}
	for _, value := range cfg.Filter {
		f.values[value] = true
	}
	return f
}

// properties are the filter's part of a subscription.
func (f *filter) properties() map[string]string {
	properties := map[string]string{}
	if f != nil {
		for i, value := range f.cfg.Filter {
			properties["filter."+strconv.Itoa(i)] = value
		}
		properties["match-unfiltered"] = strconv.FormatBool(f.cfg.MatchUnfiltered)
	}
	return properties
}

// match reports whether d is wanted, and whether it has a filter value at all.
func (f *filter) match(d *superstream.Delivery) (wanted, labelled bool) {
	if f.cfg.FilterValueOf != nil {
		return f.values[f.cfg.FilterValueOf(d)], true
	}
	value, _ := amqp10.Label(d.Raw, amqp10.FilterAnnotation)
	return f.values[string(value)], len(value) > 0 || f.cfg.MatchUnfiltered
}

var errUnlabelled = invalid("FilterValueOf is not set, and the producer of these messages gave the broker filter values without putting them in the messages: set it")
