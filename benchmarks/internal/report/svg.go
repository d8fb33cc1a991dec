package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
	"time"
)

const (
	width       = 760.0
	margin      = 16.0
	ours, other = "#0b6fb8", "#9aa5b1"
)

// canvas collects SVG elements, top to bottom.
type canvas struct {
	strings.Builder
	y float64
}

func newCanvas(title, subtitle string) *canvas {
	c := &canvas{y: 56}
	c.text(margin, 26, `font-size="16" font-weight="bold"`, title)
	c.text(margin, 45, `fill="#52606d"`, subtitle)
	return c
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}

func (c *canvas) svg() []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %[1]v %[2]v" font-family="sans-serif" font-size="12" fill="#1f2933">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, c.y+margin, c.String())
}

// Bars draws a group of bars for each result, on a scale of its own: the median
// rate, or p99 where latency was timed, with a line from least to most.
func Bars(title, subtitle string, results []Result) []byte {
	const left, span, row = 130.0, 520.0, 20.0
	c := newCanvas(title, subtitle)
	for _, r := range results {
		m, about := Rate, "messages a second, more is better"
		if r.timesLatency() {
			m, about = P99, "p99 latency, less is better"
		}
		c.y += 24
		c.text(margin, c.y, `font-weight="bold"`, r.Scenario)
		c.text(width-margin, c.y, `fill="#52606d" text-anchor="end"`, about)
		c.y += 7
		top := 1e-9
		for _, e := range r.Entries {
			top = slices.Max(append(e.values(m), top))
		}
		for _, e := range r.Entries {
			c.text(left-8, c.y+12, `text-anchor="end"`, e.Contender)
			label, end := "failed", left
			if values := e.values(m); len(values) > 0 {
				colour := other
				if strings.HasPrefix(e.Contender, "warren") {
					colour = ours
				}
				label, end = m.Show(e.median(m)), left+span*slices.Max(values)/top
				fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="16" fill="%s"/>`+"\n", left, c.y, span*e.median(m)/top, colour)
				fmt.Fprintf(c, `<path d="M%.1f %.1fH%.1f" stroke="#1f2933"/>`+"\n", left+span*slices.Min(values)/top, c.y+8, end)
			}
			c.text(end+6, c.y+12, "", label)
			c.y += row
		}
	}
	return c.svg()
}

// Series is one measure, taken at even intervals.
type Series struct {
	Name   string
	Metric Metric
	Values []float64
}

// Lines draws a panel for each series, from zero, over the given time.
func Lines(title, subtitle string, over time.Duration, all []Series) []byte {
	const left, span, height = 90.0, width - 90 - margin, 100.0
	c := newCanvas(title, subtitle)
	for _, s := range all {
		c.y += 24
		c.text(margin, c.y, `font-weight="bold"`, s.Name)
		c.y += 14
		top := slices.Max(append([]float64{1}, s.Values...))
		c.text(left-8, c.y+4, `text-anchor="end"`, s.Metric.Show(top))
		c.text(left-8, c.y+height, `text-anchor="end"`, "0")
		fmt.Fprintf(c, `<path d="M%.1f %.1fv%.1fh%.1f" fill="none" stroke="%s"/>`+"\n", left, c.y, height, span, other)
		fmt.Fprintf(c, `<polyline fill="none" stroke="%s" stroke-width="1.5" points="`, ours)
		for i, v := range s.Values {
			fmt.Fprintf(c, "%.1f,%.1f ", left+span*float64(i+1)/float64(len(s.Values)), c.y+height*(1-v/top))
		}
		c.WriteString("\"/>\n")
		c.y += height + 14
		c.text(width-margin, c.y, `text-anchor="end"`, over.String())
	}
	return c.svg()
}
