package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"strings"
	"text/tabwriter"
)

// Table lays out rows in columns. An empty cell shows as a dash.
func Table(rows [][]string) []byte {
	var b bytes.Buffer
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Safe(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		_, _ = io.WriteString(w, strings.Join(cells, "\t")+"\n") // to memory
	}
	_ = w.Flush()
	return b.Bytes()
}

// Show writes each value as a line of JSON, or else as a row of a table.
func Show[T any](out Output, asJSON bool, values []T, header []string, row func(T) []string) error {
	if asJSON {
		return WriteJSONLines(out, values)
	}
	rows := [][]string{header}
	for _, v := range values {
		rows = append(rows, row(v))
	}
	_, err := out.Write(Table(rows))
	return err
}

// WriteJSONLines writes each value as one line.
func WriteJSONLines[T any](w io.Writer, values []T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for _, v := range values {
		if err := encoder.Encode(v); err != nil {
			return err
		}
	}
	return nil
}
