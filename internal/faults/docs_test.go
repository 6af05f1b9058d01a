//go:build linux && !rig

package faults

import (
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// libraryStrings returns the string literals of the library, one on each line.
func libraryStrings(t *testing.T) string {
	var all strings.Builder
	collect := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
			if kind == token.STRING {
				text, _ := strconv.Unquote(literal) // the compiler has accepted it
				all.WriteString(text + "\n")
			}
		}
		return err
	}
	for _, dir := range []string{"transport", "rpc", "internal"} {
		require.NoError(t, filepath.WalkDir(filepath.Join("../..", dir), collect))
	}
	return all.String()
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	page, err := os.ReadFile("../../docs/troubleshooting.md")
	require.NoError(t, err)
	known := libraryStrings(t)
	rows := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(string(page), -1)
	require.Greater(t, len(rows), 40)
	for _, row := range rows {
		for piece := range strings.SplitSeq(row[1], "…") {
			assert.True(t, strings.Contains(known, strings.TrimSpace(piece)), "no message has %q", piece)
		}
	}
}
