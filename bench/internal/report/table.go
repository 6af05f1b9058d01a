package report

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// A Table is cells of text, with notes below them.
type Table struct {
	Title    string
	Headings []string
	Rows     [][]string
	Notes    []string
}

// Text writes tables for a terminal.
func Text(w io.Writer, tables []Table) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, t := range tables {
		fmt.Fprintf(out, "\n%s\n", t.Title)
		if len(t.Rows) > 0 {
			fmt.Fprintf(out, "  %s\n", strings.Join(t.Headings, "\t"))
		}
		for _, row := range t.Rows {
			fmt.Fprintf(out, "  %s\n", strings.Join(row, "\t"))
		}
		for _, note := range t.Notes {
			fmt.Fprintf(out, "  %s\n", note)
		}
	}
	return out.Flush()
}

// markup keeps a peer's error, say, from being read as Markdown.
var markup = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "*", `\*`, "`", "\\`")

// Markdown returns tables, each under a third-level heading.
func Markdown(tables []Table) string {
	var b strings.Builder
	line := func(cells []string) {
		for _, cell := range cells {
			b.WriteString("| " + markup.Replace(cell) + " ")
		}
		b.WriteString("|\n")
	}
	for _, t := range tables {
		fmt.Fprintf(&b, "\n### %s\n", markup.Replace(t.Title))
		if len(t.Rows) > 0 {
			b.WriteString("\n")
			line(t.Headings)
			b.WriteString(strings.Repeat("|---", len(t.Headings)) + "|\n")
		}
		for _, row := range t.Rows {
			line(row)
		}
		for _, note := range t.Notes {
			fmt.Fprintf(&b, "\n%s\n", markup.Replace(note))
		}
	}
	return b.String()
}
