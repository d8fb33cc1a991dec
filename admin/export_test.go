package admin

import "time"

// ExpireLists makes the next look ask for the lists again.
func (m *Monitor) ExpireLists() { m.due = time.Time{} }
