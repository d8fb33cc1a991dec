package topology

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/errs"
)

// MaxPartitions is the most partitions that a [Spec] may ask for.
const MaxPartitions = 1000

// Spec describes a super stream. Set exactly one of Partitions, BindingKeys
// and Plain.
type Spec struct {
	Name string
	// Partitions makes the streams NAME-0, NAME-1 and so on, bound with the keys
	// "0", "1" and so on.
	Partitions int
	// BindingKeys makes a stream NAME-KEY for each key, bound with that key.
	BindingKeys []string
	// Plain makes one plain stream, with no exchange.
	Plain bool

	// MaxAge (whole seconds) and MaxBytes bound what each partition keeps. The
	// broker removes whole segments, and only when it starts a new one. By
	// default everything is kept.
	MaxAge   time.Duration
	MaxBytes int64
	// SegmentBytes is the size of a segment file. The broker's default is 500 MB.
	SegmentBytes int64
	// Replicas is how many nodes hold each partition, its leader included. The
	// broker's default is all of them, which is also the most that it uses.
	Replicas int
	// FilterBytes sizes each chunk's Bloom filter, from 16 (the default) to 255.
	// Raise it when one chunk holds more than about 30 filter values.
	FilterBytes int
}

// Binding is a partition's stream and the key that binds it.
type Binding struct{ Stream, Key string }

// Bindings checks the spec, and lists the partitions that it describes.
func (s Spec) Bindings() ([]Binding, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	if s.Plain {
		return []Binding{{Stream: s.Name}}, nil
	}
	keys := s.BindingKeys
	for i := range s.Partitions {
		keys = append(slices.Clip(keys), strconv.Itoa(i))
	}
	bindings := make([]Binding, len(keys))
	for i, key := range keys {
		bindings[i] = Binding{s.Name + "-" + key, key}
		if key == "" || slices.Index(keys, key) < i {
			return nil, errs.Invalid("topology.Spec.BindingKeys has an empty or repeated key (%q)", key)
		}
		if err := checkNewName("the partition name made from topology.Spec.Name", bindings[i].Stream); err != nil {
			return nil, err
		}
	}
	return bindings, nil
}

func checkNewName(field, name string) error {
	if strings.HasPrefix(name, "amq.") || strings.ContainsAny(name, "\r\n") {
		return errs.Invalid("%s is %q: the broker allows no name that starts with \"amq.\" or has a line break", field, name)
	}
	return checkName(field, name)
}

func (s Spec) check() error {
	kinds := 0
	for _, set := range []bool{s.Partitions != 0, len(s.BindingKeys) > 0, s.Plain} {
		if set {
			kinds++
		}
	}
	switch {
	case kinds != 1:
		return errs.Invalid("topology.Spec needs exactly one of Partitions, BindingKeys and Plain")
	case s.Partitions < 0 || s.Partitions > MaxPartitions || len(s.BindingKeys) > MaxPartitions:
		return errs.Invalid("topology.Spec asks for %d partitions: use 1 to %d", s.Partitions+len(s.BindingKeys), MaxPartitions)
	case s.MaxAge < 0 || s.MaxAge%time.Second != 0:
		return errs.Invalid("topology.Spec.MaxAge is %v: use a positive number of whole seconds", s.MaxAge)
	case s.MaxBytes < 0 || s.SegmentBytes < 0 || s.Replicas < 0:
		return errs.Invalid("topology.Spec.MaxBytes, SegmentBytes and Replicas cannot be negative")
	case 0 < s.SegmentBytes && s.SegmentBytes <= 8: // A segment's header has that many.
		return errs.Invalid("topology.Spec.SegmentBytes is %d, so the broker would start segments for ever: give the size in bytes", s.SegmentBytes)
	case s.FilterBytes != 0 && (s.FilterBytes < 16 || s.FilterBytes > 255):
		return errs.Invalid("topology.Spec.FilterBytes is %d: use 16 to 255", s.FilterBytes)
	}
	return checkNewName("topology.Spec.Name", s.Name)
}

// settings lists the spec's arguments, for an error.
func (s Spec) settings() string {
	var list []string
	for name, value := range s.arguments(ageUnits[0], "") {
		list = append(list, name+" "+value)
	}
	slices.Sort(list)
	return cmp.Or(strings.Join(list, ", "), "none")
}

type ageUnit struct {
	name   string
	length time.Duration
}

const day = 24 * time.Hour

var ageUnits = []ageUnit{{"s", time.Second}, {"D", day}, {"h", time.Hour}, {"m", time.Minute}, {"M", 30 * day}, {"Y", 365 * day}}

// spellings lists the arguments that mean what the spec does, Warren's own first.
// The broker compares them as text, with the way that leaders are placed, and
// another tool may have chosen either differently.
func (s Spec) spellings() (all []map[string]string) {
	for i, unit := range ageUnits {
		if i == 0 || s.MaxAge > 0 && s.MaxAge%unit.length == 0 {
			for _, locator := range []string{"balanced", "", "least-leaders", "client-local", "random"} {
				all = append(all, s.arguments(unit, locator))
			}
		}
	}
	return all
}

// arguments are the spec's settings in the broker's terms.
func (s Spec) arguments(age ageUnit, locator string) map[string]string {
	args := map[string]string{}
	set := func(name string, n int64, unit string) {
		if n > 0 {
			args[name] = strconv.FormatInt(n, 10) + unit
		}
	}
	set("max-age", int64(s.MaxAge/age.length), age.name)
	set("max-length-bytes", s.MaxBytes, "")
	set("stream-max-segment-size-bytes", s.SegmentBytes, "")
	set("initial-cluster-size", int64(s.Replicas), "")
	set("stream-filter-size-bytes", int64(s.FilterBytes), "")
	if locator != "" {
		args["queue-leader-locator"] = locator
	}
	return args
}
