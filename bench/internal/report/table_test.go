package report

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMarkdownKeepsTextAsText(t *testing.T) {
	got := Markdown([]Table{
		{Title: "one", Headings: []string{"a", "b"}, Rows: [][]string{{"x|y", "< 1"}}},
		{Title: "two", Headings: []string{"a"}, Notes: []string{"[link](x)"}},
	})
	require.Equal(t, `
### one

| a | b |
|---|---|
| x\|y | \< 1 |

### two

\[link](x)
`, got)
}
