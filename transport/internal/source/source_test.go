package source

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A probe keeps the reader that io.Copy hands to a ReadFrom.
type probe struct {
	io.Writer
	got io.Reader
}

func (p *probe) ReadFrom(r io.Reader) (int64, error) {
	p.got = r
	return 0, nil
}

func TestReady(t *testing.T) {
	file, err := os.Open("source.go")
	require.NoError(t, err)
	defer file.Close()
	var copied probe
	_, err = io.Copy(&copied, file)
	require.NoError(t, err)

	for _, r := range []io.Reader{
		new(bytes.Buffer), bytes.NewReader(nil), strings.NewReader(""), file, copied.got,
		io.LimitReader(file, 1), io.NewSectionReader(file, 0, 1),
	} {
		assert.True(t, Ready(r)(0), "%T", r)
	}
	for _, r := range []io.Reader{
		bufio.NewReader(file), struct{ *os.File }{file}, io.LimitReader(io.TeeReader(file, io.Discard), 1), (*os.File)(nil),
	} {
		assert.False(t, Ready(r)(worthAsking), "%T", r)
	}
}

func TestAPipeIsReadyOnlyWithData(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	ready := Ready(r)
	assert.False(t, ready(worthAsking))
	_, err = w.WriteString("x")
	require.NoError(t, err)
	assert.Equal(t, runtime.GOOS == "linux", ready(worthAsking))
	assert.False(t, ready(1))
}
