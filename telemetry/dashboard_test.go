package telemetry_test

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	// ownName is a metric or a label that Warren, and not Prometheus, must supply.
	ownName = regexp.MustCompile(`\b(warren|messaging|server|error)_\w+`)
	// selector is any name that is followed by labels or a range.
	selector = regexp.MustCompile(`(\w+)[{\[]`)
)

// checkDashboardAndAlerts needs a rig that has served every metric. Each query's metrics must be
// on the page, and so must its labels, and those in its texts, on one of those metrics.
func (r *rig) checkDashboardAndAlerts() {
	labelsOf := map[string]string{}
	for line := range strings.Lines(r.page()) {
		if name, labels, ok := strings.Cut(line, "{"); ok && !strings.HasPrefix(line, "#") {
			labelsOf[name] += "," + labels
		}
	}
	queries := append(r.dashboardQueries(), r.alertQueries()...)
	for _, q := range queries {
		var all strings.Builder
		for _, name := range ownName.FindAllString(q.expr, -1) {
			all.WriteString(labelsOf[name])
		}
		labels := all.String()
		for _, m := range selector.FindAllStringSubmatch(q.expr, -1) {
			if labelsOf[m[1]] == "" {
				r.T.Errorf("%s is not served: %s", m[1], q.expr)
			}
		}
		for _, name := range ownName.FindAllString(q.expr+" "+q.text, -1) {
			if labelsOf[name] == "" && !strings.Contains(labels, ","+name+"=") {
				r.T.Errorf("%s is neither a metric that is served nor one of its labels: %s", name, q.expr)
			}
		}
		if labels == "" {
			r.T.Errorf("no metric of Warren's is in %q", q.expr)
		}
	}
	if len(queries) < 20 {
		r.T.Errorf("found %d queries", len(queries))
	}
}

// query is PromQL, and the text that shows its labels.
type query struct{ expr, text string }

func (r *rig) dashboardQueries() (queries []query) {
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	text, err := os.ReadFile("dashboard.json")
	r.Must(err)
	r.Must(json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{target.Expr, target.LegendFormat})
		}
	}
	return queries
}

func (r *rig) alertQueries() (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations struct{ Summary string }
			}
		}
	}
	text, err := os.ReadFile("alerts.yaml")
	r.Must(err)
	r.Must(yaml.Unmarshal(text, &file))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, query{rule.Expr, rule.Annotations.Summary})
		}
	}
	return queries
}
