// Package timetext reads a moment as people and their tools write it.
package timetext

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

// moment captures the date, the minute, the seconds, and the zone's hours and minutes or its
// name. A name after an offset, as Go prints it, adds nothing.
var moment = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(:\d\d(?:[.,]\d+)?)? ?(?:(?:UTC|GMT)?([+-]\d\d)(?::?(\d\d))?(?: [A-Z]{3,5})?|Z|UTC|GMT)$`)

// Parse reads RFC 3339, in any letter case. A space may stand for the T and come before the
// zone, the seconds may be left out, and the zone may also be +0100, +01, UTC or GMT. Other
// zones' names are refused, since they are ambiguous, and so is a time without a zone.
func Parse(text string) (time.Time, error) {
	if m := moment.FindStringSubmatch(strings.ToUpper(text)); m != nil {
		text = m[1] + "T" + m[2] + cmp.Or(m[3], ":00") + cmp.Or(m[4], "+00") + ":" + cmp.Or(m[5], "00")
	}
	return time.Parse(time.RFC3339, text)
}
